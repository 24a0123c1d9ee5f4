"""What LangGraph's state and checkpoints say of a call: its message, its earlier versions, and its pause.

LangGraph shows none to a tool that has a JSON schema, so this takes them from the node's config. Outside a
graph, or with no `messages` or no checkpointer, it knows less.
"""

import asyncio
from contextlib import suppress
from datetime import datetime
from typing import Any

from langchain_core.messages import AIMessage, ToolCall
from langchain_core.runnables import RunnableConfig, ensure_config
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple

from counterfoil.frameworks._answers import PAUSE_FIELDS, Answer
from counterfoil.frameworks._earlier_calls import CallVersion, Past
from counterfoil.frameworks._shared import call_id
from counterfoil.model.values import Message, canonical, digest

MOST_EDITS = 50


class Node:
    """Make it in the tool's own thread, which has the config."""

    def __init__(self, *, blocking: bool) -> None:
        self._blocking = blocking
        self._config = ensure_config().get("configurable", {})
        try:
            self._turns = _turns(self._config["__pregel_read"]("messages"))
        except KeyError:
            self._turns = []
        self._saved_calls: list[ToolCall] = []
        self._pauses: list[Message] = []
        self._began_at: datetime | None = None
        self.task: str | None = self._config.get("__pregel_task_id")
        # What the host was last shown, and how many resumes this task had been given by then.
        self._shown: list[object] = []
        self._resumes_used = 0
        self.is_updated_since_shown = False
        self._resumes = self._read_resumes()

    async def read_checkpoints(self) -> None:
        """Read the checkpoint that this node runs from and, if `update_state` made it, those it replaced."""
        saver = self._config.get("__pregel_checkpointer")
        graph = self._config.get("checkpoint_ns", "").rpartition("|")[0]
        checkpoint = self._config.get("checkpoint_map", {}).get(graph)
        if not (isinstance(saver, BaseCheckpointSaver) and checkpoint):
            return
        thread = self._config.get("thread_id")
        place = {"thread_id": thread, "checkpoint_ns": graph, "checkpoint_id": checkpoint}
        config: RunnableConfig | None = {"configurable": place}
        for _ in range(MOST_EDITS):
            if not (config and (saved := await self._load(saver, config))):
                return
            self._collect(saved)
            config = saved.parent_config if saved.metadata.get("source") in ("update", "fork") else None
            self.is_updated_since_shown |= bool(config and not self._shown)

    def call_id(self, given: str | None) -> str | None:
        if self._paused_by_0_1:
            return given
        turns = self._turns
        if turns and turns[-1].id and _has_call_id(turns[-1], given):
            return call_id(given, turns[-1].id, reused=any(_has_call_id(each, given) for each in turns[:-1]))
        # A task keeps its id when it is run again, though not after `update_state`. With no id at all, the
        # node's own code is calling, and may mean a new try.
        return call_id(given, self.task, reused=False) if self.task and given is not None else given

    def written_id(self, tool: str, args: object, given: str | None) -> str | None:
        """A node of the host's own may pass on a model's call without its id."""
        now = self._turns[-1].tool_calls if self._turns and given is None else []
        return next((each["id"] for each in now if (each["name"], each["args"]) == (tool, args)), given)

    def past(self, tool: str, args: object, given: str | None) -> Past:
        return Past(self._before(tool, args, given), None if self._pauses else self._began_at)

    @property
    def resume(self) -> object:
        """The value with which the host has just resumed this node, if any."""
        return next(iter(self._resumes[self._resumes_used :]), None)

    def shown(self, given: str | None) -> list[Message]:
        """The pauses that the host was last shown, and that may be this call's."""
        return [each for each in _ours(self._shown) if each.get("call", given) == given]

    def marked(self, answer: Answer, args: object, given: str | None) -> Message | None:
        if not answer.pause or self._paused_by_0_1:
            return answer.pause
        if answer.as_given:
            return answer.pause | {"call": given, "args_hash": _hash(args)}
        return answer.pause | {"call": given, "args_hash": None, "edit_hash": _hash(args)}

    def _before(self, tool: str, args: object, given: str | None) -> list[CallVersion]:
        """The calls that this one replaces. Ids can be empty or shared, so they alone can't tell."""
        if given is None:
            # The node's own code is calling, and nothing tells an edit from its next call.
            return []
        now = self._turns[-1].tool_calls if self._turns else []
        earlier = [*self._saved_calls, *now]
        # Middleware edits a call on its way to the tool, and leaves the message as it was.
        in_message = any(_is_call(each, tool, args, given) for each in now)
        if in_message:
            earlier = [each for each in earlier if each not in now]
        ids = {given, *(each["id"] for each in now)}
        found = [
            CallVersion(each["name"], each["args"])
            for each in earlier
            if each["id"] == given or (each["id"] not in ids and each["name"] == tool)
        ]
        # A pause shows what no saved message does: an earlier edit by middleware, or the call itself where a
        # channel keeps no values in checkpoints. Its `args` are normalized, so the hash says if they differ.
        unchanged = [args, *(each["args"] for each in now)]
        found += [
            CallVersion(each["tool"], each["args"])
            for each in self._pauses
            if each.get("call") == given and each.get("args_hash") not in [*map(_hash, unchanged)]
        ]
        return [each for at, each in enumerate(found) if each != (tool, args) and each not in found[:at]]

    def _read_resumes(self) -> list[object]:
        """All that this task has been given. `interrupt` would give them to whichever call asks first."""
        if (scratchpad := self._config.get("__pregel_scratchpad")) is None:
            return []
        # A value that names no interrupt stays in the checkpoint, and comes again with every later resume.
        unaddressed = None if self._config.get("__pregel_resume_map") else scratchpad.get_null_resume(False)
        return [*scratchpad.resume, unaddressed]

    @property
    def _paused_by_0_1(self) -> bool:
        """Release 0.1 paused with no `call`, and had made this node's calls under the model's own ids."""
        return any("call" not in each for each in self._pauses)

    async def _load(self, saver: BaseCheckpointSaver[Any], config: RunnableConfig) -> CheckpointTuple | None:
        if not self._blocking:
            # A tool can be awaited in a graph that blocks, whose saver may have no async methods.
            with suppress(NotImplementedError):
                return await saver.aget_tuple(config)
        return await asyncio.to_thread(saver.get_tuple, config)

    def _collect(self, saved: CheckpointTuple) -> None:
        messages = saved.checkpoint["channel_values"].get("messages", [])
        if turns := _turns(messages):
            answered = {getattr(each, "tool_call_id", ...) for each in messages[messages.index(turns[-1]) :]}
            self._saved_calls += [each for each in turns[-1].tool_calls if each["id"] not in answered]
        self._began_at = datetime.fromisoformat(saved.checkpoint["ts"])
        interrupts: dict[str | None, list[object]] = {}
        for task, channel, written in saved.pending_writes or ():
            if channel == "__interrupt__":
                interrupts[task] = [each.value for each in written]
            elif (task, channel) == (self.task, "__resume__"):
                self._resumes_used = len(written)
        every = [value for values in interrupts.values() for value in values]
        self._pauses += _ours(every)
        # After `update_state` the task is a new one, and its pause is in an earlier checkpoint.
        self._shown = self._shown or interrupts.get(self.task, every)


def is_edited_since(pause: Message, args: object) -> bool:
    return _hash(args) not in (pause.get("args_hash"), pause.get("edit_hash"))


def _ours(interrupts: list[object]) -> list[Message]:
    return [each for each in interrupts if isinstance(each, dict) and each.keys() >= PAUSE_FIELDS]


def _turns(messages: object) -> list[AIMessage]:
    return [each for each in messages if isinstance(each, AIMessage)] if isinstance(messages, list) else []


def _has_call_id(turn: AIMessage, given: str | None) -> bool:
    return any(each["id"] == given for each in turn.tool_calls)


def _is_call(call: ToolCall, tool: str, args: object, given: str | None) -> bool:
    return (call["name"], call["args"], call["id"]) == (tool, args, given)


def _hash(args: object) -> str:
    return digest(canonical(args))
