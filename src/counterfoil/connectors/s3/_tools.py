"""The contracts of puts and deletes, and how each is recognised in an object's history."""

import base64
from collections.abc import Callable
from datetime import timedelta
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, Field

import counterfoil as cf
from counterfoil.connectors._shared import quoted
from counterfoil.connectors.s3._api import MAX_VERSIONS, Api, reading
from counterfoil.model.values import Duration, seconds

# AWS refuses a request this long after it was signed.
SIGNATURE_LIFETIME = timedelta(minutes=15)

_KEY, _REPLACES = "counterfoil-key", "counterfoil-replaces"


def _path(text: str) -> str:
    if not text.isprintable() or {"", ".", ".."} & set(text.replace("\\", "/").split("/")):
        raise ValueError("must be a relative path such as reports/june.csv, with no empty, '.' or '..' part")
    return text


Path = Annotated[str, Field(max_length=1024), AfterValidator(_path)]
Version = Annotated[str, Field(pattern=r"^[!-~]{1,1024}$", description="The object's version, from its stat")]
ContentType = Annotated[str, Field(pattern=r"^[!-~][ -~]{0,254}$")]


class Stat(BaseModel, frozen=True):
    """`version` is the version id, or on an unversioned bucket the ETag."""

    path: str
    version: str
    size: int


class Change(BaseModel, frozen=True):
    """`id` is the version or delete marker that was added, and `replaces` the version that it hides."""

    id: str
    path: str
    replaces: str | None = None


class Bucket:
    """The part of one bucket under `prefix`. Keywords such as `region_name` go to boto3's client.

    Each method makes a tool, and passes further keywords on to `cf.tool`.
    """

    def __init__(
        self,
        name: str,
        *,
        prefix: str = "",
        versioned: bool = True,
        timeout: Duration = 30,
        visible_within: Duration = SIGNATURE_LIFETIME,
        session: Any = None,
        **client: Any,
    ) -> None:
        self._api = Api(name, prefix, versioned, seconds(timeout), session, **client)
        self._name, self._versioned = name, versioned
        self._timeout, self._visible_within = timeout, visible_within
        # Long enough for an empty lookup to count, before a person is asked.
        self._sending: dict[str, Any] = {"timeout": timeout, "resolve_within": 2 * SIGNATURE_LIFETIME}

    def stat(self, name: str = "stat_object", **contract: Any) -> cf.Tool:
        """A read-only tool that gives the version which a delete must name."""

        def stat(op: cf.Operation, path: Path) -> Stat:
            """Get the current version and size of an object."""
            with reading():
                head = self._api.head(path)
            if head is None:
                raise cf.Rejected(f"There is no object at {path}.")
            return Stat(path=path, version=self._api.version(head), size=head["ContentLength"])

        return cf.tool(effect="read_only", name=name, **{"timeout": self._timeout, **contract})(stat)

    def put(self, name: str = "put_object", **contract: Any) -> cf.Tool:
        """A tool that writes an object, and is undone to the version before."""
        if not self._versioned:
            raise ValueError(f"A put can't be undone without versioning. Enable it on {self._name}.")

        def put(
            op: cf.Operation,
            path: Path,
            content: str,
            content_type: ContentType = "application/octet-stream",
            encoding: Literal["utf-8", "base64"] = "utf-8",
        ) -> Change:
            """Write an object. For binary content, set encoding to base64."""
            try:
                body = base64.b64decode(content, validate=True) if encoding == "base64" else content.encode()
            except ValueError as error:
                raise cf.Rejected(f"The content is not valid {encoding}: {quoted(error)}") from None
            with reading():
                self._api.require_versioning()
                head = self._api.head(path)
            replaces = head and self._api.version(head)
            answer = self._api.write(
                "put_object",
                path,
                Body=body,
                ContentType=content_type,
                Metadata={_KEY: op.key} | ({_REPLACES: replaces} if replaces else {}),
                **({"IfMatch": head["ETag"]} if head else {"IfNoneMatch": "*"}),
            )
            return Change(id=answer["VersionId"], path=path, replaces=replaces)

        return self._undoable(name, put, self._puts, {"identity": "transaction"} | contract)

    def delete(self, name: str = "delete_object", **contract: Any) -> cf.Tool:
        """A tool that deletes an object, if it is still the version named. Irreversible unless versioned."""

        def delete(op: cf.Operation, path: Path, version: Version) -> Change:
            """Delete an object, provided that it is still at the given version."""
            with reading():
                if self._versioned:
                    self._api.require_versioning()
                head = self._api.head(path)
                if head is None or self._api.version(head) != version:
                    raise cf.Rejected(f"{path} is no longer at version {version}.")
            answer = self._api.write("delete_object", path, IfMatch=head["ETag"])
            return Change(id=answer["VersionId"] if self._versioned else version, path=path, replaces=version)

        def find_gone(op: cf.Operation) -> list[Change]:
            head = self._api.head(op.args.path)
            if head is None:
                return [Change(id=op.args.version, path=op.args.path, replaces=op.args.version)]
            if self._api.version(head) != op.args.version:
                raise LookupError(f"{op.args.path} was written again, which hides whether it was deleted.")
            return []

        if self._versioned:
            return self._undoable(name, delete, self._markers, {"identity": ["path", "version"]} | contract)
        # An ETag comes back with the same content, so it can't identify an intention for ever.
        defaults = {"identity": "transaction", **self._sending}
        tool = cf.tool(effect="irreversible", name=name, **(defaults | contract))(delete)
        tool.lookup(visible_within=self._visible_within)(find_gone)
        return tool

    def _undoable(
        self,
        name: str,
        send: Callable[..., Change],
        find: Callable[[cf.Operation], list[Change]],
        contract: dict[str, Any],
    ) -> cf.Tool:
        def undo(op: cf.Operation) -> Change:
            with reading():
                known = isinstance(op.undoes.result, Change)
                changes = [op.undoes.result] if known else find(op.undoes)
                if not changes:
                    raise cf.Rejected(f"No version of {op.undoes.args.path} was made by this operation.")
                change = changes[0]
                # First, since lifecycle rules remove our entry too, and that would pass for an earlier undo.
                if change.replaces and not self._api.head(change.path, VersionId=change.replaces):
                    raise cf.Rejected(
                        f"The earlier version of {change.path} is gone, so it can't come back. "
                        "Restore it from a backup, and check the bucket's lifecycle rules."
                    )
                entries = self._api.history(change.path, "Versions", "DeleteMarkers")
                history = {entry["VersionId"] for entry in entries}
                if change.id not in history and len(history) < MAX_VERSIONS:
                    return change
            # "null" is the id of whatever was last written while versioning was off.
            if change.id == "null":
                raise cf.Rejected(f"{change.path} was changed while versioning was suspended.")
            self._api.write("delete_object", change.path, VersionId=change.id)
            return change

        undo.__name__ = f"undo_{name}"
        residue = contract.pop("residue", None)
        # No dedupes_for: once a resend is undone, the ETag is back, and a delayed first request would land.
        tool = cf.tool(effect="compensatable", name=name, **(self._sending | contract))(send)
        tool.lookup(visible_within=self._visible_within)(find)
        tool.compensation(residue=residue, dedupes_for=cf.FOREVER, timeout=self._timeout)(undo)
        return tool

    def _puts(self, op: cf.Operation) -> list[Change]:
        found: list[Change] = []
        versions = self._api.history(op.args.path, "Versions")
        for entry in versions:
            if found and entry["VersionId"] == found[-1].replaces:
                break
            metadata = (self._api.head(op.args.path, VersionId=entry["VersionId"]) or {}).get("Metadata", {})
            if metadata.get(_KEY) == op.key:
                found.append(
                    Change(id=entry["VersionId"], path=op.args.path, replaces=metadata.get(_REPLACES))
                )
        return found or self._not_found(op.args.path)

    def _markers(self, op: cf.Operation) -> list[Change]:
        """A delete marker can't carry a key. Ours is the one that lies directly on the version named."""
        for marker in self._api.history(op.args.path, "DeleteMarkers"):
            if self._api.version_below(op.args.path, marker["VersionId"]) == op.args.version:
                return [Change(id=marker["VersionId"], path=op.args.path, replaces=op.args.version)]
        if not self._api.head(op.args.path, VersionId=op.args.version):
            raise LookupError(
                f"Version {op.args.version} of {op.args.path} is gone, which hides whether this deleted it."
            )
        return self._not_found(op.args.path)

    def _not_found(self, path: str) -> list[Change]:
        if len(self._api.history(path, "Versions", "DeleteMarkers")) >= MAX_VERSIONS:
            raise LookupError(f"{path} has over {MAX_VERSIONS} versions, and only the newest were searched.")
        return []
