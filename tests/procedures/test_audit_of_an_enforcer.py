"""The audit of a policy whose tools belong to another framework, and of logs that are not what they should be."""

import json
import random
from datetime import date
from decimal import Decimal
from pathlib import Path

import pytest

from talentry import DefinitionError, Enforcer, TalentDesc, cli, tool
from talentry.enforcement.external_calls import ExternalCall, ExternalConversation, Runner
from talentry.enforcement.external_tools import ExternalTool, ExternalTools
from talentry.gates import roles
from talentry.procedures import LogError
from talentry.rules import after, approval, at_most, grounded, only_if, say_only_after, untrusted
from tests.procedures.audit_support import audit_of, shop_policy, verdicts

USER = {"role": "user", "content": "Refund A-1"}
ORDER = {"total": 50, "paid": True}


def items(name, output="ok", **arguments):
    return [
        {"type": "function_call", "call_id": "c", "name": name, "arguments": json.dumps(arguments)},
        {"type": "function_call_output", "call_id": "c", "output": output},
    ]


def looked(result=ORDER):
    return [USER, *items("get_order", str(result), order_id="A-1")]


PAID = items("refund", order_id="A-1", amount=5)


async def test_a_tool_that_no_rule_names_is_allowed_and_its_result_grounds(tmp_path):
    log = [{"role": "user", "content": "Refund my order"}, *items("find", "It is A-1"), *looked()[1:], *PAID]
    report = await audit_of(tmp_path, log)
    assert (report.refused, report.calls, report.never_called) == ([], 3, [])
    marked = Enforcer(rules={**shop_policy().rules, "find": [untrusted()]})
    assert verdicts(await audit_of(tmp_path, log, policy=marked)) == [(2, "grounded")]


async def test_a_declared_tool_keeps_its_gate(tmp_path):
    policy = Enforcer(talents=[TalentDesc("T", tools=[tool(lambda: None, name="wipe")], is_supported=roles("admin"))])
    log = {"messages": [USER, *items("wipe"), *items("other")], "attrs": {"role": "guest"}}
    assert verdicts(await audit_of(tmp_path, log, policy=policy)) == [(0, "unknown tool")]


@pytest.mark.parametrize("name", ["refunds", "Refund", "mcp__shop__refund", "shop.refund"])
async def test_a_near_miss_of_a_logged_tool_is_an_error(tmp_path, name):
    with pytest.raises(DefinitionError, match=f"name refund, which is in no log, but {name} is"):
        await audit_of(tmp_path, [*looked(), *items(name)])
    assert (await audit_of(tmp_path, [*looked(), *items(name)], [*looked(), *PAID])).calls == 4


async def test_a_near_miss_of_an_argument_is_an_error(tmp_path):
    with pytest.raises(DefinitionError, match="`orderid` of refund, but the logs have `order_id`"):
        await audit_of(tmp_path, [USER, *PAID], policy=Enforcer(rules={"refund": [grounded("orderid")]}))


@pytest.mark.parametrize("output", ["Refused (approval): No.", "Not run yet: it waits for a person."])
async def test_a_call_that_talentry_held_back_is_no_evidence_and_uses_no_limit(tmp_path, output):
    held = items("refund", output, order_id="A-1", amount=5)
    assert verdicts(await audit_of(tmp_path, [*looked(), *held, *PAID, *held])) == [(3, "at_most")]
    policy = Enforcer(rules={"mail": [after("refund")]})
    assert verdicts(await audit_of(tmp_path, [USER, *held, *items("mail")], policy=policy)) == [(1, "after")]


async def test_what_is_written_before_a_result_has_come_cannot_rest_on_it(tmp_path):
    policy = shop_policy(talents=[TalentDesc("S", rules=[say_only_after("refunded", "refund")])])
    claim = {"role": "assistant", "content": "It is refunded."}
    for last, false_claims in [([claim, PAID[1]], 1), ([PAID[1], claim], 0)]:
        assert len((await audit_of(tmp_path, [*looked(), PAID[0], *last], policy=policy)).unmet_duties) == false_claims


async def test_a_write_that_raised_may_have_happened(tmp_path):
    failed = items("refund", "An error occurred while running the tool.", order_id="A-1", amount=5)
    assert verdicts(await audit_of(tmp_path, [*looked(), *failed, *PAID])) == [(2, "at_most")]


@pytest.mark.parametrize(
    "rule",
    [
        approval(when=lambda args: args["fee"] > 1),
        only_if(lambda args, ctx: args["fee"] < 1),
        at_most(1, of="fee", scope="session"),
    ],
)
async def test_a_default_is_taken_from_the_log_or_else_not_checked(tmp_path, rule):
    policy, messages = Enforcer(rules={"refund": [rule]}), [USER, *PAID]
    report = await audit_of(tmp_path, messages, policy=policy)
    assert (report.refused, [need[:20] for _, need in report.not_checked]) == ([], ["the default of `fee`"])
    tools = [{"type": "function", "name": "refund", "parameters": {"properties": {"fee": {"default": 2}}}}]
    report = await audit_of(tmp_path, {"input": messages, "tools": tools}, policy=policy)
    assert (len(report.refused) + report.approvals, report.not_checked) == (1, {})


async def test_a_type_is_taken_from_the_log_or_the_policy_or_else_not_checked(tmp_path):
    messages = [*looked(), *items("refund", order_id="A-1", amount="60")]
    report = await audit_of(tmp_path, messages)
    assert (report.refused, len(report.not_checked)) == ([], 1)
    schema = {"properties": {"order_id": {"type": "string"}, "amount": {"type": "number"}}}
    tools = [{"type": "function", "function": {"name": "refund", "parameters": schema}}]
    assert verdicts(await audit_of(tmp_path, {"messages": messages, "tools": tools})) == [(1, "after")]

    def refund(order_id: str, amount: Decimal): ...

    assert verdicts(await audit_of(tmp_path, messages, policy=shop_policy(tools=[refund]))) == [(1, "after")]


@pytest.mark.parametrize("result", [{"paid": True}, {"paid": True, "total": None}, "No such order", None])
async def test_a_rule_that_would_have_raised_anyway_refuses(tmp_path, result):
    report = await audit_of(tmp_path, [*looked(result), *PAID])
    assert (verdicts(report), report.not_checked) == ([(1, "after")], {})


@pytest.mark.parametrize(
    ("result", "where", "allowed"),
    [
        (False, lambda result, args: result, False),
        (True, lambda result, args: result, True),
        ({"left": Decimal("0.00")}, lambda result, args: result["left"], False),
        ({"left": Decimal("10.0")}, lambda result, args: result["left"] > args["amount"], True),
        ({"due": date(2026, 3, 2)}, lambda result, args: result["due"] < date(2026, 3, 3), True),
    ],
)
async def test_rules_get_the_value_of_a_repr(tmp_path, result, where, allowed):
    policy = Enforcer(rules={"refund": [after("get_order", where=where)]})
    report = await audit_of(tmp_path, [*looked(result), *PAID], policy=policy)
    assert (not report.refused, report.not_checked) == (allowed, {})


@pytest.mark.parametrize("log_only", [False, True])
async def test_an_adapters_exported_session(tmp_path, log_only):
    def policy(**options):
        return shop_policy(talents=[TalentDesc("S", rules=[say_only_after("sent", "mail")])], **options)

    schema = {"properties": {"order_id": {}, "amount": {"default": 60}}}
    enforcer, tools = (
        policy(log_only=log_only),
        [ExternalTool(name, schema) for name in ("get_order", "refund", "mail")],
    )
    chat = ExternalConversation(ExternalTools(enforcer), [*tools, ExternalTool("other", {})], "s")

    async def proceed(changed):
        return {"total": Decimal(50), "paid": True}

    await chat.heard([("1", "Refund A-1 and B-2")])
    for number, (reply, name, arguments) in enumerate([
        ("a", "get_order", {"order_id": "A-1"}),
        ("a", "get_order", {"order_id": "B-2"}),
        ("a", "refund", {"order_id": "B-2", "amount": 5}),
        ("b", "other", {}),
        ("c", "refund", {"order_id": "A-1", "amount": 5}),
        ("d", "refund", {"order_id": "A-1", "amount": 6}),
        ("e", "refund", {"order_id": "B-2"}),
    ]):  # fmt: skip
        await chat.run(ExternalCall(name, arguments, str(number), reply), Runner(proceed, None))
    await chat.check_answer("It is sent.")
    report = await audit_of(tmp_path, await enforcer.export_session("s"), policy=policy())
    # The record has the default of a call that ran, and not of one that was refused.
    assert [rule for _, rule in verdicts(report)] == ["after", "at_most", *["after"] * log_only]
    assert (len(report.not_checked), report.calls, len(report.unmet_duties)) == (not log_only, 7, 1)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ([], "holds no message"),
        ({"messages": []}, "holds no message"),
        ({"version": 1, "events": []}, "holds no message"),
        ([USER, {"type": "teleport_call"}], 'message 1 .* unknown type "teleport_call"'),
        ([{"role": "assistant", "content": [{"type": "tool-call", "text": ""}]}], 'unknown type "tool-call"'),
        ([{"role": "assistant", "content": [{"functionCall": {}}]}], 'unknown type "functionCall"'),
        ([{"role": "assistant", "content": "", "toolCalls": [{}]}], 'the field "toolCalls"'),
        ([{"role": "user", "parts": [{"functionResponse": {}}]}], "unknown type .*functionResponse"),
        ([{"role": "user", "message": "Hello"}], "lacks 'content'"),
        ([{"kind": "response", "parts": [{"part_kind": "new-call"}]}], 'unknown type "new-call"'),
        ([{"lc": 1, "type": "not_implemented", "id": ["app", "Thing"]}], "which is no message"),
        ({"resourceSpans": [{"scopeSpans": [{"spans": [{"traceId": "1", "spanId": "2"}]}]}]}, "no span records"),
        ({"resourceSpans": [{"scopeSpans": [{"spans": [{}]}]}]}, "lacks 'traceId'"),
        ({"context": {"trace_id": "1", "span_id": "2"}, "attributes": {"gen_ai.input.messages": "[{"}}, "was cut"),
        ({"schemaType": "ModelInvocationLog", "requestId": "1", "input": {}, "output": {}}, "not in the record"),
    ],
)
async def test_a_log_that_is_not_understood_is_an_error_even_beside_a_good_one(tmp_path, content, message):
    with pytest.raises(LogError, match=message):
        await audit_of(tmp_path, looked(), content)


@pytest.mark.parametrize("name", ["anthropic.json", "bedrock.json", "bedrock_invocations.jsonl", "otlp.jsonl"])
async def test_a_damaged_log_is_read_or_refused_and_never_crashes(tmp_path, name):
    rng, text, refused = random.Random(name), (Path(__file__).parent / "logs" / name).read_text(), 0
    for _ in range(60):
        records = [json.loads(line) for line in text.splitlines()]
        holder = records
        while True:
            key = rng.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
            if not (isinstance(holder[key], dict | list) and holder[key] and rng.random() < 0.9):
                break
            holder = holder[key]
        holder[key] = rng.choice([None, 1, "x", [], {}, [1], {"type": []}, [{}], True])
        try:
            await audit_of(tmp_path, "\n".join(map(json.dumps, records)))
        except (LogError, DefinitionError):  # the latter for a schema that lacks what a rule names
            refused += 1
    assert refused


@pytest.mark.parametrize(
    ("logs", "code", "printed"),
    [
        ([[USER]], 1, "No call was checked"),
        ([[USER], looked()], 0, "no log has a call of: refund.\n0 of 1 calls in 2 conversations"),
        ([[USER, *PAID]], 1, "1 of 1 calls"),
    ],
)
def test_the_command_takes_an_enforcer_and_strict_needs_a_call(tmp_path, monkeypatch, capsys, logs, code, printed):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "log.json").write_text(json.dumps(logs))
    with pytest.raises(SystemExit) as ended:
        cli.main(["audit", f"{__name__}:ENFORCER", str(tmp_path / "log.json"), "--strict"])
    assert (ended.value.code, printed in capsys.readouterr().out) == (code, True)


ENFORCER = shop_policy()


@pytest.mark.parametrize(
    ("result", "amount", "is_equal"),
    [
        ('{"total": "9.90"}', 9.9, True),
        ("{'total': Decimal('9.90')}", "9.90", True),
        ("{'total': Decimal('9.90')}", 9.9, True),
        ("{'total': Decimal('9.00')}", "9", True),
        ('{"total": "9.90"}', 9.8, False),
    ],
)
async def test_a_decimal_that_was_logged_as_text_is_no_refusal(tmp_path, result, amount, is_equal):
    rule = after("get_order", where=lambda order, args: order["total"] == args["amount"])
    log = [*looked(result), *items("refund", amount=amount)]
    report = await audit_of(tmp_path, log, policy=Enforcer(rules={"refund": [rule]}))
    assert (len(report.not_checked), len(report.refused)) == ((1, 0) if is_equal else (0, 1))
