import json

import pytest

from talentry import ReActAgent, TalentDesc, tool
from talentry.gates import roles
from talentry.procedures import LogError, audit, read_logs
from talentry.rules import after, at_most, before_answer, never_after, only_if
from tests.support import Refunds, Script, call, look, refund, wire_call, wire_calls

ORDER = '{"order_id": "A", "total": "80"}'


def user(text="go", **more):
    return {"role": "user", "content": text, **more}


def asks(name, **arguments):
    return wire_calls(wire_call(name, arguments))


def result(content="ok", **more):
    return {"role": "tool", "tool_call_id": "c1", "content": content, **more}


CHAT = [
    {"role": "system", "content": "Be nice."},
    user(),
    asks("get_order", order_id="A"),
    result("Error: the database is down"),
    asks("refund", order_id="A", amount=5),
    result("Error: nope"),
    asks("get_order", order_id="A"),
    result([{"type": "text", "text": ORDER}]),
    {"role": "assistant", "content": "How much?"},
    user("5"),
    wire_calls(*(wire_call("refund", {"order_id": "A", "amount": amount}) for amount in (5, 6))),
    result(),
    result(),
]
EXPECTED = [(1, "refund", "after(get_order)"), (4, "refund", "at_most(1)")]


@pytest.fixture
def audited(tmp_path):
    async def audited(agent, *contents, attrs=None):
        paths = [tmp_path / f"{number}.json" for number in range(len(contents))]
        for path, content in zip(paths, contents, strict=True):
            path.write_bytes((content if isinstance(content, str) else json.dumps(content)).encode())
        return await audit(agent, read_logs(paths), attrs)

    return audited


def found(report):
    return [(refused.call, refused.tool, refused.rule) for refused in report.refused]


@pytest.mark.parametrize(
    "content",
    [
        CHAT,
        [CHAT],
        {"messages": CHAT},
        "\n".join(map(json.dumps, CHAT)),
        "\ufeff\r\n" + json.dumps({"id": 7, "messages": CHAT}) + "\r\n\r\n",
        json.dumps(CHAT, indent=2).replace('"user"', '"User"'),
    ],
)
async def test_chat_logs_in_every_layout_and_no_tool_runs(audited, content):
    talent = Refunds()
    report = await audited(ReActAgent(Script(), talents=[talent]), content)
    assert (found(report), report.calls, talent.paid) == (EXPECTED, 5, [])


async def test_conversations_share_only_store_wide_limits(audited):
    paying = [user(), asks("refund", order_id="A", amount=5), result()]
    looking = [user(), asks("get_order", order_id="A"), result(ORDER, error=False), *paying[1:]]
    lines = [
        json.dumps({"id": name, "messages": messages})
        for name, messages in [("a", looking), ("b", paying), ("c", looking)]
    ]
    report = await audited(ReActAgent(Script(), talents=[Refunds()]), "\n".join(lines))
    assert [(refused.run, refused.rule) for refused in report.refused] == [
        ("b", "after(get_order)"),
        ("c", "at_most(1)"),
    ]


async def test_a_trace_is_refused_where_the_run_was(audited):
    steps = [
        refund("B", 5),
        [look("B"), refund("B", 5)],
        "ok",
        refund("B", 501),
        refund("B", 200),
        refund("B", 1),
        call("no"),
    ]
    agent = ReActAgent(Script(*steps), talents=[Refunds()])
    first, second = await agent.run("1", session="s"), await agent.run("2", session="s")
    second = await agent.resume(second.id, approve=[second.pending[0].id])
    report = await audited(agent, second.to_json(), first.trace.to_json())
    assert [(refused.run, refused.call, refused.rule) for refused in report.refused] == [
        (first.id, 0, "after(get_order)"),
        (first.id, 2, "after(get_order)"),
        (second.id, 0, "after(get_order)"),
        (second.id, 2, "at_most(1)"),
        (second.id, 3, "unknown tool"),
    ]
    assert report.approvals == 1
    alone = await audited(agent, second.to_json())
    assert found(alone) == [(3, "no", "unknown tool")]
    assert {missing for _, missing in alone.not_checked} == {"the session's other runs"}


def agent_with(*rules, **talent):
    tools = [tool(lambda: None, name="a", read_only=True), tool(lambda: None, name="pay", rules=rules)]
    return ReActAgent(Script(), talents=[TalentDesc("T", tools=tools, **talent)])


def timed(seconds):
    stamp = (lambda at: {"timestamp": 1_800_000_000 + at}) if seconds else (lambda at: {})
    return [
        user(),
        asks("a"),
        result(**stamp(0)),
        {**asks("pay"), **stamp(seconds)},
        result(),
        {"role": "assistant", "content": "Done."},
    ]


async def test_it_uses_the_recorded_time_and_says_when_there_is_none(audited):
    agent = agent_with(after("a", within=60))
    assert found(await audited(agent, timed(30))) == []
    assert found(await audited(agent, timed(90))) == [(1, "pay", "after(a)")]
    assert (await audited(agent, timed(0))).not_checked == {("after(a) on pay", "the time"): 1}


@pytest.mark.parametrize(
    "stamp", [1741082400, "1741082400", "1741082400000", 1741082400 * 10**6, 1741082400 * 10**9, " 2025-03-04 11:00+01"]
)
def test_a_time_is_read_however_it_is_written(tmp_path, stamp):
    (path := tmp_path / "log.json").write_text(json.dumps([user(timestamp=stamp)]))
    assert next(read_logs([path])).events[0].time == 1741082400


@pytest.mark.parametrize(
    ("fields", "failed"),
    [
        ({"error": "false"}, False),
        ({"is_error": "True"}, True),
        ({"error": "timed out"}, True),
        ({"status": "FAILED"}, True),
        ({"status": "success"}, False),
    ],
)
async def test_only_a_result_that_succeeded_is_evidence(audited, fields, failed):
    report = await audited(agent_with(after("a")), [user(), asks("a"), result(**fields), asks("pay"), result()])
    assert found(report) == ([(1, "pay", "after(a)")] if failed else [])


async def test_an_id_matches_as_a_number_or_as_text(audited):
    both = wire_calls(wire_call("pay", {}, id=1), wire_call("a", {}, id=2))
    chat = [user(), both, result(tool_call_id="2"), result(tool_call_id="1", error=True), asks("pay"), result()]
    assert found(await audited(agent_with(after("a")), chat)) == [(0, "pay", "after(a)")]


@pytest.mark.parametrize(
    "rule", [only_if(lambda args, ctx: ctx.deps.open), only_if(lambda args, ctx: 1 / 0, live=True)]
)
async def test_a_rule_that_needs_live_data_is_not_checked(audited, rule):
    report = await audited(agent_with(rule), timed(0))
    assert (report.refused, report.not_checked) == ([], {("only_if on pay", "live data"): 1})


async def test_gates_are_checked_only_where_attrs_are_known(audited):
    agent = agent_with(is_supported=roles("admin"))
    report = await audited(agent, timed(0))
    assert (report.refused, [what for what, _ in report.not_checked]) == ([], ["the gate of T"])
    assert len((await audited(agent, timed(0), attrs={"role": "guest"})).refused) == 2


async def test_an_answer_that_skips_a_duty_is_reported(audited):
    report = await audited(agent_with(before_answer("a")), {"id": "x", "messages": timed(0)})
    assert (report.refused, report.unmet_duties) == ([], [("x", "before_answer(a)")])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ('{"messages": []}\n{"messages": [', r"json:2: this is not JSON"),
        ("[" * 100_000, "nested too deeply"),
        ({"hello": 1}, "no list of `messages`"),
        ([user(), {"content": "x"}], "message 1 .* lacks 'role'"),
        ([user(), result()], "no call before it"),
        ([{"role": "assistant", "content": [{"type": "tool_use"}]}], "message 0 .* lacks 'name'"),
        ([user(), {"role": None}], "message 1 .* its role is null, not text"),
        ([user(), "hello"], "message 1 .* 'hello' is not an object"),
        ([user(), {"role": "assistant", "tool_calls": "[]"}], "not a list of objects"),
        ([user(), {"role": "assistant", "tool_calls": [{"name": None}]}], "its name is null"),
        ([user(timestamp="03/04/2025")], "message 0 .* its time is '03/04/2025'; write it as"),
        ([user(timestamp=float("nan"))], "its time is nan"),
        ([user(timestamp=1e300)], "its time is 1e"),
        ({"version": 1, "events": [{"type": "Nope"}]}, "event 0: .*Nope"),
        ({"version": 99, "events": []}, "format 99"),
    ],
)
async def test_a_bad_file_names_the_place_and_the_cause(audited, content, message):
    with pytest.raises(LogError, match=message):
        await audited(agent_with(), content)


@pytest.mark.parametrize(("idempotent", "expected"), [(False, ["unknown outcome"]), (True, [])])
async def test_the_repeat_of_a_write_that_has_no_result_is_found(audited, idempotent, expected):
    agent = ReActAgent(Script(), tools=[tool(lambda amount: None, name="pay", idempotent=idempotent)])
    report = await audited(agent, [user(), asks("pay", amount=5), user("Again"), asks("pay", amount=5), result()])
    assert [refused.rule for refused in report.refused] == expected


def bank():
    daily = at_most(1, scope="store", within="day")
    pay = tool(lambda: None, name="pay", rules=[never_after("change", scope="store", within=3600), daily])
    return ReActAgent(Script(), tools=[pay, tool(lambda: None, name="change")])


def conversation(id, **calls_by_time):
    steps = ([user(time=time), asks(name) | {"time": time}, result(time=time)] for name, time in calls_by_time.items())
    return {"id": id, "messages": [message for step in steps for message in step]}


async def test_store_wide_rules_see_conversations_in_the_order_of_time(audited):
    report = await audited(
        bank(),
        conversation("second day", pay="2026-03-03T09:00"),
        conversation("long", change="2026-03-02T08:00", pay="2026-03-02T12:00"),
        conversation("short", pay="2026-03-02T08:30"),
    )
    assert [(refused.run, refused.rule) for refused in report.refused] == [
        ("short", "never_after(change)"),
        ("long", "at_most(1)"),
    ]


async def test_a_window_is_not_checked_where_a_log_has_no_times(audited):
    report = await audited(bank(), conversation("a", change=None, pay=None), conversation("b", pay=None))
    assert report.refused == []
    assert report.not_checked == {("never_after(change) on pay", "the time"): 2, ("at_most(1) on pay", "the time"): 2}
