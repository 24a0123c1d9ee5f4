"""One scripted agent on each framework's real runner and scripted model.

A script is a list of turns, and a turn a list of `(tool, args)`. `run` and `resume` return how many calls are
paused; `resume` also sets the framework's own "approved" flag. `told` is what the model was given.
`approve` and `reject` answer the first pause in the framework's own way, and resume.
"""

import importlib

import httpx

import counterfoil as cf

ABC = {"invoice": "ABC-7731", "customer": "ABC", "cents": 24000}
REWORDED = ABC | {"customer": "vendor-481", "memo": "Second try, after a timeout"}
ORDER = {"requisition": "REQ-1", "vendor": "ABC", "sku": "LAMP", "quantity": 2, "cents": 9000}
STOCK = {"order": "ORD-1001", "sku": "LAMP", "quantity": 1}
TRANSFER = {"invoice": "ABC-9", "vendor": "ABC", "cents": 9000}


def plain_charge(sandbox):
    async def charge(invoice: str, customer: str, cents: int, memo: str = "") -> str:
        """Charge a customer's card."""
        fields = {"invoice": invoice, "customer": customer, "cents": cents, "memo": memo}
        async with httpx.AsyncClient(timeout=httpx.Timeout(60, read=0.3), trust_env=False) as http:
            try:
                return (await http.post(f"{sandbox.url}/charges", json=fields)).text
            except httpx.ReadTimeout:
                return "The request timed out."

    return charge


def numbered(script):
    """A call may bring its own id, before its tool."""
    return [[(f"call-{t}-{n}", *call)[-3:] for n, call in enumerate(turn)] for t, turn in enumerate(script)]


class Host:
    @classmethod
    async def tools(cls, on, **options):
        return await importlib.import_module(f"counterfoil.frameworks.{cls.module}").tools(on, **options)


class PydanticAI(Host):
    module = "pydantic_ai"

    @staticmethod
    def plain(function):
        return function

    def __init__(self, tools, script):
        from pydantic_ai import Agent, DeferredToolRequests, ModelResponse, TextPart, ToolCallPart
        from pydantic_ai.models.function import FunctionModel

        turns = iter(numbered(script))

        async def respond(messages, info):
            self.shown = {t.name: (t.description, t.parameters_json_schema) for t in info.function_tools}
            parts = [part for message in messages for part in message.parts]
            self.told = {each.tool_call_id: each.content for each in parts if each.part_kind == "tool-return"}
            calls = [ToolCallPart(name, args, id) for id, name, args in next(turns, [])]
            return ModelResponse(calls or [TextPart("done")])

        self.model = FunctionModel(respond)
        self.agent = Agent(self.model, tools=tools, output_type=[str, DeferredToolRequests])

    async def run(self):
        return self._ended(await self.agent.run("Go."))

    async def approve(self, by, args=None, gate=None):
        from pydantic_ai import ToolApproved

        metadata = {"gate": gate or self.pauses[0]["gate"], "override": args is not None}
        return await self._answer(ToolApproved(override_args=args), by, metadata)

    async def reject(self, by, message):
        from pydantic_ai import ToolDenied

        return await self._answer(ToolDenied(message), by, {})

    async def _answer(self, decision, by, metadata):
        call = next(iter(self.result.output.metadata))
        named = {"answered_by": {call: by}, "metadata": {call: metadata}} if by else {}
        return await self.resume(approvals={call: decision}, **named)

    async def resume(self, decision=True, approvals=None, **named):
        from pydantic_ai import ModelMessagesTypeAdapter

        asked = self.result.output
        approvals = {each.tool_call_id: decision for each in asked.approvals} | (approvals or {})
        approved = asked.build_results(approvals=approvals, **named)
        history = ModelMessagesTypeAdapter.validate_json(self.result.all_messages_json())
        return self._ended(await self.agent.run(message_history=history, deferred_tool_results=approved))

    async def resume_edited(self, args):
        from pydantic_ai import ToolApproved

        return await self.resume(ToolApproved(override_args=args))

    def _ended(self, result):
        self.result = result
        self.pauses = [] if result.output == "done" else [*result.output.metadata.values()]
        return len(self.pauses)


class OpenAIAgents(Host):
    module = "openai_agents"

    @staticmethod
    def plain(function):
        from agents import function_tool

        return function_tool(function)

    def __init__(self, tools, script):
        from agents import Agent, set_tracing_disabled
        from agents.testing import ScriptedModel, assistant_message, function_call

        turns = [[function_call(name, args, call_id=id) for id, name, args in t] for t in numbered(script)]
        self.model = ScriptedModel([*turns, [assistant_message("done")]])
        self.agent = Agent(name="scripted", model=self.model, tools=tools)
        set_tracing_disabled(True)

    @property
    def shown(self):
        return {each.name: (each.description, each.params_json_schema) for each in self.model.last_call.tools}

    @property
    def told(self):
        items = self.model.last_call.input
        return {
            each["call_id"]: each["output"] for each in items if each.get("type") == "function_call_output"
        }

    async def run(self, start="Go."):
        from agents import Runner

        from counterfoil.frameworks.openai_agents import pause_of

        self.result = await Runner.run(self.agent, start)
        self.pauses = [await pause_of(self.result.to_state(), each) for each in self.result.interruptions]
        return len(self.pauses)

    async def saved(self):
        from agents import RunState

        return await RunState.from_string(self.agent, self.result.to_state().to_string())

    async def approve(self, by, args=None, gate=None):
        from counterfoil.frameworks.openai_agents import approve

        state = await self.saved()
        try:
            await approve(
                state, state.get_interruptions()[0], by=by, gate=gate or self.pauses[0]["gate"], args=args
            )
        except cf.Refused as refused:
            paused = await self.run(state)
            self.pauses[0]["edit_refused" if args else "decision_refused"] = str(refused)
            return paused
        return await self.run(state)

    async def reject(self, by, message):
        from counterfoil.frameworks.openai_agents import reject

        state = await self.saved()
        if by:
            await reject(
                state, state.get_interruptions()[0], by=by, gate=self.pauses[0]["gate"], note=message
            )
        else:
            state.reject(state.get_interruptions()[0], rejection_message=message)
        return await self.run(state)

    async def resume(self):
        state = await self.saved()
        for each in state.get_interruptions():
            state.approve(each)
        return await self.run(state)


class LangGraph(Host):
    module = "langgraph"

    @staticmethod
    def plain(function):
        return function

    def __init__(self, tools, script, **node_options):
        from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
        from langchain_core.messages import AIMessage
        from langchain_core.utils.function_calling import convert_to_openai_function
        from langgraph.checkpoint.memory import InMemorySaver
        from langgraph.graph import START, MessagesState, StateGraph
        from langgraph.prebuilt import ToolNode, tools_condition

        turns = [
            AIMessage("", tool_calls=[{"id": id, "name": name, "args": args} for id, name, args in turn])
            for turn in numbered(script)
        ]

        class Scripted(GenericFakeChatModel):
            def bind_tools(self, tools):
                return self

        self.model = Scripted(messages=iter([*turns, "done"]))
        bound = map(convert_to_openai_function, tools)
        self.shown = {each["name"]: (each["description"], each["parameters"]) for each in bound}

        def think(state):
            self.told = {each.tool_call_id: each.content for each in state["messages"] if each.type == "tool"}
            return {"messages": [self.model.invoke(state["messages"])]}

        graph = StateGraph(MessagesState).add_node(think).add_node("tools", ToolNode(tools, **node_options))
        graph.add_edge(START, "think").add_conditional_edges("think", tools_condition)
        self.graph = graph.add_edge("tools", "think").compile(checkpointer=InMemorySaver())
        self.config = {"configurable": {"thread_id": "1"}}

    async def run(self, start=None):
        state = await self.graph.ainvoke(start or {"messages": ["Go."]}, self.config)
        self.pauses = [each.value for each in state.get("__interrupt__", ())]
        return len(self.pauses)

    async def resume(self, value=True):
        from langgraph.types import Command

        return await self.run(Command(resume=value))

    async def approve(self, by, args=None, gate=None):
        edit = {"type": "edit", "edited_action": {"name": self.pauses[0]["tool"], "args": args}}
        decision = (edit if args else {"type": "approve"}) | {
            "by": by,
            "gate": gate or self.pauses[0]["gate"],
        }
        return await self.resume({"decisions": [decision]})

    async def reject(self, by, message):
        return await self.resume({"decisions": [{"type": "reject", "message": message, "by": by}]})

    async def edited(self, args):
        """A state update that gives the last call other arguments."""
        message = (await self.graph.aget_state(self.config)).values["messages"][-1]
        *others, last = message.tool_calls
        return {"messages": [message.model_copy(update={"tool_calls": [*others, last | {"args": args}]})]}

    async def resume_edited(self, args):
        await self.graph.aupdate_state(self.config, await self.edited(args), as_node="think")
        return await self.resume()
