"""A plan file means what its author meant, or is refused with the place and the cause."""

import codecs
import json
from decimal import Decimal

import pytest
import yaml
from hypothesis import given, settings, strategies as st

import counterfoil as cf
from counterfoil.cli.planfile import FILE_BYTES, parse_json, read_plan
from counterfoil.cli.yamlfile import parse_yaml
from tests.cli.commands import FAX, ORDER, TRANSFER, TRIP, UPGRADE

PLAN = {"intent": "café-1", "steps": [{"id": "a", "tool": "t", "args": {"memo": "one\ntwo\n", "cents": 5}}]}
WRITTEN = {
    "json": json.dumps(PLAN, indent=2, ensure_ascii=False),
    "yaml": "intent: café-1\nsteps:\n- id: a\n  tool: t\n  args:\n"
    "    memo: |\n      one\n      two\n    cents: 5\n",
}
SAVED = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "utf-16-unmarked": lambda text: text.encode("utf-16-le"),
    "blank-lines": lambda text: f"\n\n{text}\n\n".encode(),
    "fenced": lambda text: f"```text\n{text}\n```\n".encode(),
}


@pytest.fixture
def read(tmp_path):
    def read(content, name="plan.yaml"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_plan(str(tmp_path / name))

    return read


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("language", WRITTEN)
def test_plan_is_the_same_however_it_was_saved(read, language, saved):
    for name in (f"plan.{language.upper()}", "plan.txt"):
        assert read(SAVED[saved](WRITTEN[language]), name) == PLAN


@pytest.mark.parametrize("path", [UPGRADE, TRIP, ORDER, FAX, TRANSFER], ids=lambda path: path.name)
def test_reference_plans_read_as_any_yaml_reader_has_them(path):
    assert read_plan(str(path)) == yaml.safe_load(path.read_text())


@pytest.mark.parametrize(
    "word",
    [
        *("no", "NO", "on", "y", "012", "0o12", "0x1F", "1:30", "1_000", "+12025550143", "2025-01-02"),
        *("1.10", "12e3", "-0", ".inf", ".nan", "0.12345678901234567891"),
    ],
)
def test_yaml_word_that_other_readers_would_change_stays_as_written(read, word):
    assert read(f"value: {word}\n{word}: key") == {"value": word, word: "key"}


def test_yaml_numbers_booleans_and_null_keep_their_types(read):
    found = read("a: [12, -3, 19.99, true, False, null, ~, '12', !!str 13]\nb:\nc: 5 #3 is a comment")
    assert repr(found) == repr({"a": [12, -3, 19.99, True, False, None, None, "12", "13"], "b": None, "c": 5})


def test_yaml_aliases_and_merges_work_and_a_mappings_own_key_wins(read):
    found = read("---\nbase: &base {account: '42', region: eu}\nother: {region: us, <<: *base}\n---\n")
    assert found["other"] == {"account": "42", "region": "us"}


def test_json_number_that_a_float_would_round_keeps_every_digit(read):
    found = read('{"a": 12345678901234567.89, "b": 12.50, "c": 1e400}', "plan.json")
    assert [Decimal(str(each)) for each in found.values()] == [
        *map(Decimal, ["12345678901234567.89", "12.5", "1e400"])
    ]


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(25))
FLAWED = {
    "repeated-json-key": (
        "json",
        '{"args": {"cents": 1,\n "c\\u0065nts": 2}}',
        "line 2, column 2: the key 'cents' is",
    ),
    "repeated-yaml-key": (
        "yaml",
        "é: 😀\nargs:\n  cents: 1\n  cents: 2",
        "line 4, column 3: the key 'cents' is",
    ),
    "comma-in-number": ("yaml", "args: {cents: 50,000}", "'000' has no value"),
    "hash-in-text": ("yaml", "é: é\nmemo: Order #42", "line 2, column 12: YAML would drop the #"),
    "python-tag": ("yaml", "a: !!python/name:len x", "the tag"),
    "two-documents": ("yaml", "a: 1\n---\na: 2", "line 3, column 1: a second document"),
    "circular-alias": ("yaml", "a: &a [*a]", "*a names no finished anchor"),
    "list-as-key": ("yaml", "[a]: 1", "this key is not text"),
    "merge-of-text": ("yaml", "<<: text", "merges only mappings"),
    "tab": ("yaml", "steps:\n\t- id: a", "with a tab"),
    "no-break-space": ("yaml", "intent:\u00a0a\ngoal: b", "no-break space"),
    "control-character": ("yaml", "a: \x07", "line 1, column 4: YAML doesn't allow"),
    "trailing-comma": ("json", '{"a": 1,\n}', "A comma stands before"),
    "comment": ("json", "// mine\n{}", "There is a comment"),
    "curly-quotes": ("json", "{\u201ca\u201d: 1}", "curly quotes"),
    "cut-off": ("json", '{"a": "b', "line 1, column 7: this is not JSON (Unterminated string)"),
    "not-a-number": ("json", '{"a": NaN}', "not finite"),
    "not-an-object": ("json", "[]", "is not an object"),
    "empty": ("yaml", "# nothing\n", "is empty"),
    "latin-1": ("yaml", "a: 1\nb: café".encode("latin-1"), "line 2: this is not UTF-8"),
}
TOO_MUCH = {
    "alias-bomb": ("yaml", BOMB, "larger than"),
    "deep-json": ("json", "[" * 100_000, "nested more than 32 deep"),
    "deep-yaml": ("yaml", "[" * 100_000, "nested more than 32 deep"),
    "large-file": ("json", " " * (FILE_BYTES + 1), "larger than"),
    "large-plan": ("json", json.dumps({"goal": "x" * 2_000_000}), "larger than"),
}


@pytest.mark.parametrize("name", FLAWED | TOO_MUCH)
def test_flawed_plan_file_is_refused_with_its_cause(read, name):
    language, content, said = (FLAWED | TOO_MUCH)[name]
    with pytest.raises(cf.Refused) as raised:
        read(content, f"plan.{language}")
    assert said in str(raised.value)
    assert raised.value.code == ("limit" if name in TOO_MUCH else "invalid_plan")


WORDS = st.text(st.characters(codec="utf-8"), max_size=12) | st.sampled_from(
    ['":', "{", "]", '\\"', "no", "12"]
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**63) | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=12,
)


@settings(derandomize=True, deadline=None, database=None, max_examples=60)
@given(st.dictionaries(WORDS, VALUES, max_size=3))
def test_any_value_survives_being_written_as_json_or_yaml(value):
    assert parse_json(json.dumps(value)) == value
    assert parse_yaml(yaml.safe_dump(value)) == value
