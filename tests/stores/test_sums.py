"""The store's running sums against a model that adds everything up anew."""

import random
from decimal import Decimal

import pytest

from talentry import events
from talentry.stores import LimitReached, Reservation
from talentry.tools.claims import Claim

KEYS = {"a": "effects", "b": "effects", "c": "attempts", "d": "failures"}
WINDOWS = {
    "": lambda now: None,
    "short": lambda now: now - 5,
    "long": lambda now: now - 40,
    "calendar": lambda now: now // 20 * 20,
}
TINY = Decimal("0.01")


class Model:
    def __init__(self):
        self.uses = {}

    def used(self, claim, now, but):
        return sum(
            amount
            for (call_id, key), (amount, at, lapses) in self.uses.items()
            if key in (claim.key, *claim.also) and call_id != but
            if (claim.since is None or at >= claim.since) and (lapses is None or lapses > now)
        )

    def apply(self, reservation, now):
        call_id, claims = reservation.call_id, reservation.claims
        released = {key for call, key in self.uses if call == call_id and KEYS[key] not in reservation.keep}
        touched = released.union(*({claim.key, *claim.also} for claim in claims))
        for (call, key), (_, _, lapses) in list(self.uses.items()):
            # Once a lapse has been acted on, a clock that goes back does not undo it.
            if (call == call_id and key in released) or (key in touched and lapses is not None and lapses <= now):
                del self.uses[call, key]
        self.uses |= {(call_id, claim.key): (claim.amount, now, reservation.lapses) for claim in claims}


def random_claim(rng, model, key, call_id, now, room):
    """Return a claim whose limit the model says is used up exactly, plus `room`."""
    window, amount = rng.choice(list(WINDOWS)), Decimal(rng.randrange(1000)) / 100
    options = {"counts": KEYS[key], "since": WINDOWS[window](now), "window": window}
    options["also"] = ("b",) if key == "a" and rng.random() < 0.5 else ()
    used = model.used(Claim(key, 0, amount, "", **options), now, but=call_id)
    return Claim(key, used + amount + room, amount, "full", **options)


@pytest.mark.parametrize("seed", range(3))
async def test_the_sums_are_those_of_a_naive_model(open_again, seed):
    rng, store, model, now = random.Random(seed), open_again(), Model(), 1000.0
    for seq in range(150):
        now += rng.choice([0, 0, 1, 1, 2, 5, 20, -1, -5, -15])
        call_id, event = f"call {rng.randrange(30)}", events.ModelTold("", run_id="r", seq=seq, time=now)
        if rng.random() < 0.25:
            reservation = Reservation(call_id, keep=rng.choice([(), ("attempts", "failures"), ("effects", "attempts")]))
        else:
            keys = rng.sample(list(KEYS), rng.randint(1, 3))
            claims = tuple(random_claim(rng, model, key, call_id, now, 0) for key in keys)
            reservation = Reservation(call_id, claims, lapses=rng.choice([None, None, now + 2, now + 20]))
            too_much = random_claim(rng, model, rng.choice(keys), call_id, now, -TINY)
            with pytest.raises(LimitReached) as full:
                await store.append("s", [event], reservation._replace(claims=(*claims, too_much)))
            assert full.value.claim is too_much
        await store.append("s", [event], reservation)
        model.apply(reservation, now)
