"""A rule is one file and one line: all that the rest of mpiwhy knows of it comes from its Rule."""

import ast
import json
from pathlib import Path

import pytest

from mpiwhy import rules
from mpiwhy.cli.main import dispatch
from mpiwhy.experiments.fix.candidates import Line, candidates_for
from mpiwhy.model.build.run import build_run
from mpiwhy.results.metrics import METRICS
from mpiwhy.rules.base import Rule, Tag
from mpiwhy.rules.context import RuleContext
from mpiwhy.rules.finding import Finding, Fix, Where
from mpiwhy.rules.registry import RULES, has_tag, judge, names_with
from tests.support.judging import stored
from tests.support.store_recordings import unpack

RULES_FOLDER = Path(rules.__file__).parent
RULE_FILES = [path for path in RULES_FOLDER.rglob("*.py") if "\nRULE = Rule(" in path.read_text()]
HEALTHY = "one-rank-per-core"
LINE = ["--topology=core:2", "--launcher=openmpi-5.0", "--", "mpirun", "-n", "2", "true"]


def finding(_):
    fix = Fix("Oil it", argv=["oil", "./app"])
    where = [Where(0, ["node1"], [0])]
    yield Finding(severity="problem", where=where, summary="it squeaks", evidence={}, fixes=[fix])


def nothing(_):
    yield from ()


@pytest.fixture
def add_rule(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)

    def add(find=finding, **more):
        page = "# made-up\n\nThe job squeaks.\n"
        rule = Rule(page=page, symptoms="squeak, creak", find=find, **more)
        monkeypatch.setitem(RULES, rule.name, rule)

    return add


def outcome(verb, *arguments):
    """The exit status, the rules that were found, and why the gate passed or failed."""
    status = dispatch([verb, "--fail-on=made-up", "--json=out.json", *arguments])
    result = json.loads(Path("out.json").read_text())
    (gate,) = result["gates"]
    return status, [each["rule"] for each in result["findings"]], gate["why"]


def test_each_rule_is_registered_under_the_name_of_its_file():
    assert sorted(path.stem.replace("_", "-") for path in RULE_FILES) == sorted(RULES)


def test_no_code_names_a_rule_or_imports_one_from_outside():
    modules = {path.stem for path in RULE_FILES}
    found = []
    for path in RULES_FOLDER.parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Constant) and node.value in RULES:
                found.append((path.name, node.value))
            elif isinstance(node, ast.ImportFrom) and RULES_FOLDER not in path.parents:
                parts = {*(node.module or "").split("."), *(alias.name for alias in node.names)}
                found += [(path.name, name) for name in parts & modules if "rules" in parts]
    assert found == [("config.py", "slow-start")]  # an example in a message


@pytest.mark.parametrize("tag", Tag)
def test_each_tag_has_a_rule(tag):
    assert names_with(tag)


def test_a_rule_needs_only_metrics_that_exist():
    assert {rule.needs_metric for rule in RULES.values()} - {None} <= set(METRICS)


def test_a_rule_of_another_version_has_no_tags():
    assert not any(has_tag("made-up", tag) for tag in Tag)


class TestANewRule:
    def test_is_explained(self, add_rule, capsys):
        add_rule()
        for words in ([], ["made-up"], ["creaking"]):
            assert dispatch(["explain", *words]) == 0
            assert "The job squeaks." in capsys.readouterr().out

    def test_is_reported_and_gated(self, add_rule, tmp_path):
        recording = str(unpack(HEALTHY, tmp_path / "run"))
        add_rule()
        assert outcome("report", recording) == (1, ["made-up"], "it squeaks")
        add_rule(nothing)
        assert outcome("report", recording)[:2] == (0, [])

    def test_cannot_pass_a_gate_without_what_it_needs(self, add_rule, tmp_path):
        add_rule(nothing, tags={Tag.NEEDS_OUTPUT})
        status, found, why = outcome("report", str(unpack(HEALTHY, tmp_path / "run")))
        assert (status, found) == (1, [])
        assert "--watch-output" in why

    @pytest.mark.parametrize(
        ("ability", "status", "found"), [(finding, 1, ["made-up"]), (nothing, 0, []), (None, 1, [])]
    )
    def test_is_judged_without_a_run_only_if_it_can_be(self, ability, status, found, add_rule):
        add_rule(predict=ability, find_in_log=ability)
        Path("job.log").write_text("Hello\n")
        assert outcome("check", *LINE)[:2] == (status, found)
        assert outcome("read", "job.log")[:2] == (status, found)

    @pytest.mark.parametrize(
        ("tags", "lines"),
        [
            ((), ["oil", "grease"]),
            ({Tag.CURABLE}, ["oil", "grease", "--cure"]),
            ({Tag.STUCK}, []),
        ],
    )
    def test_gives_fix_its_candidates(self, tags, lines, add_rule, tmp_path):
        add_rule(tags=tags, alternatives=lambda _: [Fix("Grease it", argv=["grease", "./app"])])
        run = build_run(stored(HEALTHY, tmp_path))
        found = [each.line for each in candidates_for(RuleContext(run), Line(run.command))]
        assert ["--cure" if line.under_cure else line.argv[0] for line in found] == lines

    @pytest.mark.parametrize(("tags", "first"), [((), "busy-wait"), ({Tag.FAILED}, "made-up")])
    def test_comes_before_a_costly_one_if_it_breaks_the_job(self, tags, first, add_rule, tmp_path):
        add_rule(tags=tags)
        assert judge(RuleContext(build_run(stored("inflated-slots", tmp_path))))[0].rule == first
