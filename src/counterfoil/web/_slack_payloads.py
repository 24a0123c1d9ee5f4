"""The parts of Slack's interaction payloads that the service reads."""

from typing import Annotated, Literal
from urllib.parse import parse_qs

from pydantic import BaseModel, Field, Json, TypeAdapter

from counterfoil.model.errors import Refused
from counterfoil.web import _bodies

SEND_BACK_FORM = "counterfoil_send_back"
NOTE = "note"


class Origin(BaseModel):
    """Where a button was pressed, and so where its person is answered."""

    channel: str | None = None
    response_url: str | None = None


class Shown(Origin):
    """What the form for sending back stands for. Slack keeps it, and no user can change it."""

    gate: str
    preview: str | None


class _Named(BaseModel):
    id: str


class _User(_Named):
    team_id: str | None = None


class _Payload(BaseModel):
    user: _User
    team: _Named | None = None

    @property
    def slack_user(self) -> str:
        """In a shared channel, the user's own team may not be that of the message."""
        return f"{self.user.team_id or (self.team.id if self.team else '')}/{self.user.id}"


class _Action(BaseModel):
    action_id: str
    value: str = ""


class Press(_Payload):
    type: Literal["block_actions"]
    actions: list[_Action] = Field(min_length=1)
    trigger_id: str
    channel: _Named | None = None
    response_url: str | None = None

    @property
    def origin(self) -> Origin:
        return Origin(channel=self.channel.id if self.channel else None, response_url=self.response_url)


class _Input(BaseModel):
    value: str | None = None


class _State(BaseModel):
    values: dict[str, dict[str, _Input]]


class _View(BaseModel):
    private_metadata: Json[Shown]
    state: _State


class Submission(_Payload):
    type: Literal["view_submission"]
    view: _View

    @property
    def origin(self) -> Shown:
        return self.view.private_metadata

    @property
    def note(self) -> str:
        return self.view.state.values.get(NOTE, {}).get(NOTE, _Input()).value or ""


_EITHER: TypeAdapter[Press | Submission] = TypeAdapter(
    Annotated[Press | Submission, Field(discriminator="type")]
)


def read(body: bytes) -> Press | Submission | None:
    """None for any other interaction that the app has."""
    try:
        [text] = parse_qs(body.decode(), max_num_fields=_bodies.FORM_FIELDS)["payload"]
        payload = _bodies.parsed(text, "payload")
        is_ours = payload["type"] == "view_submission" and payload["view"]["callback_id"] == SEND_BACK_FORM
        return _EITHER.validate_python(payload) if is_ours or payload["type"] == "block_actions" else None
    except (KeyError, TypeError, ValueError):
        remedy = "Give this address only as the app's Request URL for interactivity."
        raise Refused("malformed", "The body is not an interaction of Slack's.", remedy) from None
