"""Payments through two servers on PostgreSQL, with and without workers. The payment service's ledger is the judge.

Each drill pays through both services at once: "keyed" honours idempotency keys, and "plain" does not.
"""

import asyncio
import itertools
import signal
import sys

import pytest

from tests.distributed.payments.app import API_KEY
from tests.distributed.payments.cluster import Cluster, until
from tests.distributed.payments.service import PaymentService

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs signals")

SERVICES = ("keyed", "plain")
NUMBERS = itertools.count(1000)


@pytest.fixture(scope="module")
def module_postgres(postgres):
    """One that may be crashed. Asking for the shared one skips these tests where there is none."""
    with type(postgres)() as server:
        yield server


@pytest.fixture(scope="module", params=["servers", "workers"])
def processes(request, module_postgres, tmp_path_factory):
    temporal = request.getfixturevalue("temporal") if request.param == "workers" else None
    folder = tmp_path_factory.mktemp(request.param)
    with PaymentService() as service, Cluster(folder, module_postgres, temporal, service) as cluster:
        yield cluster


@pytest.fixture
async def cluster(processes):
    """After every drill: nothing is paid twice, no run is stranded, and no log has the key."""
    await processes.start()
    earlier = {run["id"] for run in await processes.runs()}
    processes.service.ledger.clear()
    yield processes
    processes.service.release()
    await processes.start()

    async def all_are_done():
        return all(run["id"] in earlier or run["status"] == "done" for run in await processes.runs())

    await until(all_are_done)
    assert set(processes.service.ledger.values()) <= {1}
    inbox = await processes.api("operator", "inbox")
    assert [run for run in inbox["runs"] + inbox["crashed"] if run["id"] not in earlier] == []
    assert not [log for log in processes.folder.glob("*.log") if API_KEY in log.read_text()]


def new_orders():
    """An order for each service."""
    return [f"{service}-{next(NUMBERS)}" for service in SERVICES]


def wish(order, amount=20):
    return f"{order.partition('-')[0]} {order} {amount}"


def paid(cluster, orders):
    return [cluster.service.ledger[order] for order in orders]


async def ask_for_approval(cluster, orders):
    runs = [await cluster.api("clerk", "runs", {"prompt": wish(order, 900), "wait": True}) for order in orders]
    assert [run["pending"][0]["kind"] for run in runs] == ["approval"] * len(orders)
    return runs


async def check_cut_off(cluster, keyed, plain):
    """The keyed payment is sent again, and the plain one waits until a person has looked at the ledger."""
    assert (await cluster.settled(keyed))["output"] == f"Paid {keyed}."
    run = await cluster.settled(plain)
    assert [call["kind"] for call in run["pending"]] == ["unknown"]
    assert run["id"] in [each["id"] for each in (await cluster.api("lead", "inbox"))["runs"]]
    assert (await cluster.decide(run, "happened", result="It is in the ledger.", server=1)).json()["status"] == "done"
    assert [cluster.service.requests[order] for order in (keyed, plain)] == [2, 1]
    assert paid(cluster, [keyed, plain]) == [1, 1]


async def test_only_an_approver_of_the_tenant_releases_a_payment_and_many_clicks_pay_once(cluster):
    for order in new_orders():
        asked = (await cluster.chat(wish(order, 900))).talentry
        run = {"id": asked["run_id"], "pending": asked["pending"]}
        assert (await cluster.send("stranger", f"runs/{run['id']}", server=1)).status_code == 404
        assert (await cluster.api("stranger", "inbox"))["runs"] == []
        assert (await cluster.decide(run, "approve", who="stranger")).status_code == 404
        assert (await cluster.decide(run, "approve", who="clerk")).status_code == 403
        assert paid(cluster, [order]) == [0]

        clicks = await asyncio.gather(*(cluster.decide(run, "approve", server=n % 2) for n in range(4)))
        assert [(click.status_code, click.json().get("status")) for click in clicks] == [(200, "done")] * 4
        assert cluster.service.requests[order] == 1


async def test_of_a_yes_and_a_no_on_two_servers_one_holds(cluster):
    orders = new_orders()
    for order, run in zip(orders, await ask_for_approval(cluster, orders), strict=True):
        yes, no = await asyncio.gather(cluster.decide(run, "approve"), cluster.decide(run, "reject", server=1))
        assert (yes.status_code, no.status_code, *paid(cluster, [order])) in [(200, 409, 1), (409, 200, 0)]


async def test_a_client_that_times_out_and_retries_on_both_servers_pays_once(cluster):
    async def impatient(order):
        sent = []
        reply = asyncio.create_task(cluster.chat(wish(order), sent=sent, timeout=0.5, max_retries=30))
        await until(lambda: cluster.service.ledger[order] and len(sent) >= 3)
        return reply

    cluster.service.hold(*(orders := new_orders()))
    replies = await asyncio.gather(*map(impatient, orders))
    cluster.service.release()
    for order, reply in zip(orders, replies, strict=True):
        assert (await reply).choices[0].message.content == f"Paid {order}."
        assert (cluster.service.requests[order], len(await cluster.runs(order))) == (1, 1)


async def test_a_client_that_leaves_cuts_off_no_payment_and_its_retry_gets_the_rest(cluster):
    first, second = (f"plain-{next(NUMBERS)}" for _ in range(2))
    cluster.service.hold(first, second)
    both = f"{wish(first)}, {wish(second)}"
    leaving = asyncio.create_task(cluster.chat(both))
    await until(lambda: cluster.service.ledger[first])
    leaving.cancel()
    await asyncio.wait([leaving])
    cluster.service.release(first)

    async def has_stopped_or_gone_on():
        return cluster.service.ledger[second] or (await cluster.runs(first))[0]["status"] != "running"

    await until(has_stopped_or_gone_on)
    # A stop that comes too early would show within this time. A slow machine can only hide it.
    await asyncio.sleep(2 * cluster.service.ledger[second])
    cluster.service.release()
    assert (await cluster.chat(both, servers=[1])).choices[0].message.content == f"Paid {first}. Paid {second}."
    assert [cluster.service.requests[order] for order in (first, second)] == [1, 1]


async def test_a_cancellation_on_the_other_server_stops_the_next_payment(cluster):
    first, second = new_orders()
    cluster.service.hold(first)
    run = await cluster.api("clerk", "runs", {"prompt": f"{wish(first)}, {wish(second)}"})
    await until(lambda: cluster.service.ledger[first])
    assert (await cluster.api("clerk", f"runs/{run['id']}/cancel", {}, server=1))["status"] == "stopped"
    assert paid(cluster, [first, second]) == [1, 0]
    await cluster.api("clerk", f"runs/{run['id']}/resume", {})


async def test_an_idempotency_key_holds_across_servers_and_not_across_tenants(cluster):
    for order, other in zip(new_orders(), new_orders(), strict=True):
        body, changed = ({"prompt": wish(each), "wait": True} for each in (order, other))
        runs = await asyncio.gather(*(cluster.api("clerk", "runs", body, server=n % 2, key=order) for n in range(4)))
        assert {(run["id"], run["output"]) for run in runs} == {(runs[0]["id"], f"Paid {order}.")}
        assert (await cluster.send("clerk", "runs", changed, server=1, key=order)).status_code == 422
        assert paid(cluster, [order, other]) == [1, 0]
        assert (await cluster.api("stranger", "runs", changed, key=order))["output"] == f"Paid {other}."


@pytest.mark.parametrize("fault", ["dropped", "failing"])
async def test_after_a_lost_reply_the_model_repeats_only_the_keyed_payment(cluster, fault):
    keyed, plain = orders = new_orders()
    getattr(cluster.service, fault).update(orders)
    replies = await asyncio.gather(*(cluster.chat(wish(order)) for order in orders))
    assert [reply.talentry["status"] for reply in replies] == ["done", "waiting"]
    assert (await cluster.decide(await cluster.settled(plain), "reject")).json()["status"] == "done"
    assert ([cluster.service.requests[order] for order in (keyed, plain)], paid(cluster, orders)) == ([2, 1], [1, 1])
    for reply, who in itertools.product(replies, ["clerk", "operator"]):
        events = (await cluster.send(who, f"runs/{reply.talentry['run_id']}/events", server=1)).text
        assert "Error" in events
        assert API_KEY not in events + reply.to_json()


async def test_everything_is_killed_in_the_middle_of_payments(cluster):
    """Some are paid for a client that retries, some after an approval, and some still wait for one."""
    retried, approved, undecided = new_orders(), new_orders(), new_orders()
    cluster.service.hold(*retried, *approved)
    waiting = await ask_for_approval(cluster, undecided)
    for run in await ask_for_approval(cluster, approved):
        assert (await cluster.decide(run, "approve", wait=False, server=1)).is_success
    replies = [asyncio.create_task(cluster.chat(wish(order), max_retries=5)) for order in retried]
    await until(lambda: all(paid(cluster, retried + approved)))
    for process in cluster.servers + cluster.workers:
        process.kill()
    await cluster.start()

    assert [(await reply).talentry["status"] for reply in replies] == ["done", "waiting"]
    await check_cut_off(cluster, *retried)
    if not cluster.workers:  # then nothing resumes a run by itself
        [run] = await until(cluster.crashed)
        await cluster.api("operator", f"runs/{run['id']}/resume", {})
    await check_cut_off(cluster, *approved)
    assert paid(cluster, undecided) == [0, 0]
    for run in waiting:
        assert (await cluster.decide(run, "approve")).json()["status"] == "done"
    assert paid(cluster, undecided) == [1, 1]


async def test_a_server_is_killed_and_the_clients_retry_goes_to_the_other(cluster):
    cluster.service.hold(*(orders := new_orders()))
    replies = [asyncio.create_task(cluster.chat(wish(order))) for order in orders]
    await until(lambda: all(paid(cluster, orders)))
    cluster.servers[0].kill()
    cluster.service.release()
    statuses = [(await reply).talentry["status"] for reply in replies]
    await cluster.start()
    if cluster.workers:
        assert (statuses, [cluster.service.requests[order] for order in orders]) == (["done", "done"], [1, 1])
    else:
        assert statuses == ["done", "waiting"]
        await check_cut_off(cluster, *orders)


async def test_a_deploy_lets_payments_finish(cluster):
    cluster.service.hold(*(orders := new_orders()))
    replies = [asyncio.create_task(cluster.chat(wish(order))) for order in orders]
    await until(lambda: all(paid(cluster, orders)))
    old = [cluster.servers[0], *cluster.workers]
    for process in old:
        process.popen.send_signal(signal.SIGTERM)
    await until(cluster.servers[0].takes_no_runs)
    cluster.service.release()
    await until(lambda: all(process.popen.poll() is not None for process in old))
    await cluster.start()
    for run in await cluster.runs("Hello"):  # the shutdown may have stopped one of the probes
        await cluster.api("operator", f"runs/{run['id']}/resume", {})
    for order, reply in zip(orders, replies, strict=True):
        assert (await reply).choices[0].message.content == f"Paid {order}."
        assert (cluster.service.requests[order], len(await cluster.runs(order))) == (1, 1)


async def test_the_database_crashes_in_the_middle_of_payments(cluster):
    cluster.service.hold(*(orders := new_orders()))
    replies = [asyncio.create_task(cluster.chat(wish(order))) for order in orders]
    await until(lambda: all(paid(cluster, orders)))
    cluster.postgres.stop()
    cluster.service.release()
    later = new_orders()
    replies += [asyncio.create_task(cluster.chat(wish(order), servers=[1])) for order in later]
    await asyncio.to_thread(cluster.postgres.start)
    for order, reply in zip(orders + later, replies, strict=True):
        assert (await reply).choices[0].message.content == f"Paid {order}."
        assert (cluster.service.requests[order], len(await cluster.runs(order))) == (1, 1)
