"""A shop's policy with no tools of its own, and a short way to audit logs against it."""

import json

from talentry import Enforcer
from talentry.procedures import audit, read_logs
from talentry.rules import after, at_most, grounded, read_only


def shop_policy(**options):
    fits = after(
        "get_order", same="order_id", where=lambda order, args: order["paid"] and args["amount"] <= order["total"]
    )
    rules = {
        "get_order": [read_only()],
        "refund": [grounded("order_id"), fits, at_most(1, per="order_id", scope="store")],
    }
    return Enforcer(rules=rules, **options)


async def audit_of(folder, *contents, policy=None):
    paths = [folder / f"{number}.json" for number in range(len(contents))]
    for path, content in zip(paths, contents, strict=True):
        path.write_text(content if isinstance(content, str) else json.dumps(content))
    return await audit(policy or shop_policy(), read_logs(paths))


def verdicts(report):
    return [(refused.call, refused.rule.partition("(")[0]) for refused in report.refused]
