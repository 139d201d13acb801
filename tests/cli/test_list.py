"""Finding jobs with `list`."""

import json
import re

from queuety_pg.cli import filters
from queuety_pg.cli.tables import table_lines
from queuety_pg.database import queries
from queuety_pg.dispatching.finding import FilterArguments
from tests.support.terminal import Terminal


def test_each_filter_finds_its_job(app, command, bury):
    buried = bury(payload={"order": 4321, "cents": 5}, message="Card declined")
    batch_id = app.create_batch(["member"]).dispatch()
    member = buried + 1
    grouped = app.dispatch("h", concurrency_group="tenant:3", concurrency_limit=1)
    rated = app.dispatch("h", rate_limit=(1, 60), rate_key="stripe")
    ordered = app.dispatch("h", order_key="k")
    blocked = app.dispatch("h", after=buried)
    delayed = app.dispatch("h", {"to": "Ada 100%"}, delay=60)
    app.add_schedule("nightly", "h", every=86400)
    scheduled = app.run_schedule("nightly")

    for flags, id in [
        (["--payload", '{"order": 4321}'], buried),
        (["--search", "ada 100%"], delayed),
        (["--search", "declined"], buried),
        (["--error", "card "], buried),
        (["--error-is", "ValueError"], buried),
        (["--failed"], buried),
        (["--batch", batch_id], member),
        (["--group", "tenant:3"], grouped),
        (["--rate-key", "stripe"], rated),
        (["--order-key", "k"], ordered),
        (["--schedule", "nightly"], scheduled),
        (["--state", "delayed"], delayed),
        (["--state", "blocked", "--before", blocked + 1, "--limit", 1], blocked),
    ]:
        assert [job["id"] for job in json.loads(command("list", "--json", *flags))] == [id], flags
    assert command("list", "--error", "4321").startswith("No jobs match.\nSearched all jobs")


def test_spaces_in_search_text_count(app, command, bury):
    ann, _ = (bury(payload=name, message=name) for name in ("Ann Lee", "Joanna"))
    for flag in ("--search", "--error"):
        assert [job["id"] for job in json.loads(command("list", flag, "ann ", "--json"))] == [ann]
    assert json.loads(command("discard", "--search", "ann ", "-y", "--json"))["changed"] == [ann]


def test_a_repeated_flag_is_refused_or_else_warned_of(app, command):
    app.dispatch("h")
    output = command("list", "--status", "buried", "--status", "pending")
    assert "--status is repeated, and only pending counts" in output and "found 1 job" in output
    assert "repeated" not in command("list", "--status", "pending")
    for words in (["status"], ["metrics"], ["retry-buried"], ["purge", "--older-than", 0]):
        assert "only b counts" in command(*words, "--queue", "a", "--queue", "b")
    for *words, flag in [
        *(["list", "--search"], ["list", "--group"], ["limits", "--search"]),
        *(["batches", "--search"], ["backlog", "--queue"], ["buried", "--queue"]),
        *(["edit", 1, "--payload"], ["discard", "--failed", "--limit"]),
    ]:
        assert "only once" in command(*words, flag, 1, flag, 2, status=2)


def test_an_expired_job_is_due_neither_in_a_list_nor_in_the_backlog(app, db, command):
    due, expired = app.dispatch("h", expires_in=3600), app.dispatch("h", expires_in=5)
    db.pass_time(10)
    assert json.loads(command("backlog", "--json"))[0]["due"] == 1
    for state, id in [("due", due), ("expired", expired)]:
        [job] = json.loads(command("list", "--state", state, "--json"))
        assert (job["id"], job["state"]) == (id, state)


def test_every_field_of_a_filter_has_a_flag():
    assert filters._FLAGS.keys() == FilterArguments.__annotations__.keys()


def test_a_pipe_gets_one_line_a_job_with_the_released_columns_first(app, command, bury):
    parent = bury(payload={"order": 4321})
    child = app.dispatch("h", after=parent)
    heading, *rows, closing = (re.split(" {2,}", s.strip()) for s in command("list").splitlines())
    assert heading[:7] == ["ID", "QUEUE", "HANDLER", "STATUS", "ATTEMPTS", "CREATED", "LAST ERROR"]
    assert [row[:5] + row[6:] for row in rows] == [
        [str(child), "default", "h", "pending", "0/3", "-", "blocked", "{}"],
        [str(parent), "default", "h", "buried", "1/1", "ValueError: boom", "-", '{"order": 4321}'],
    ]
    assert closing == ["Searched all jobs: found 2 jobs."]


def test_a_terminal_gets_lines_that_fit(app, dsn, bury):
    parent = bury("h" * 200, {"order": "x" * 500}, "boom\x1b[2J " * 50, queue="q" * 200)
    app.dispatch("h", after=parent)
    with Terminal("list", COLUMNS="80") as terminal:
        assert terminal.wait() == 0
        lines = re.sub(r"\x1b\[[02]m", "", terminal.screen).splitlines()
    assert max(map(len, lines)) == 80 and "".join(lines).isprintable()
    assert "blocked" in lines[1] and '{"order": "x' in lines[2] and "ValueError: boom" in lines[3]


def test_wide_characters_count_as_two_columns():
    lines = table_lines(["~name", ">n"], [["注文" * 20, 1], ["a", 2]], 16)
    assert lines[1:] == ["注文注文注...  1", "a              2"]


def test_a_limit_says_where_to_go_on(app, command):
    ids = app.batch(["h"] * 3)
    [before] = re.findall(r"Go on with --before (\d+)\.", command("list", "--limit", 2))
    assert [job["id"] for job in json.loads(command("list", "--json", "--before", before))] == [
        ids[0]
    ]


def test_ctrl_c_prints_what_was_found_and_where_to_go_on(app, command, monkeypatch):
    ids = app.batch(["h"] * 3)
    find_jobs = queries.find_jobs

    def interrupted(wanted, before, most):
        if before is not None:
            raise KeyboardInterrupt
        return find_jobs(wanted, before, 2)

    monkeypatch.setattr(queries, "find_jobs", interrupted)
    _, *rows, how_far, closing = command("list", status=130).splitlines()
    assert [int(row.split()[0]) for row in rows] == [ids[2], ids[1]]
    assert how_far == f"Stopped at job {ids[1]} (the oldest is {ids[0]}): found 2 jobs."
    assert closing == f"Go on with --before {ids[1]}."


def test_an_empty_value_is_refused(command):
    assert "it is empty" in command("list", "--search", " ", status=2)
    assert "group must be text" in command("list", "--group", "", status=1)
