"""One Talent for each section of the airline policy: its tools, and on each tool its rules.

Each `why=` quotes policy_tau2.md of Sierra's tau2-bench (MIT). The instructions hold what no rule can check.
"""

import datetime as dt
import itertools
import string
from collections.abc import Callable

from pydantic import NonNegativeInt, PositiveFloat

from examples.airline import conditions as policy
from examples.airline.database import CITIES, Database
from examples.airline.records import (
    Airport,
    Cabin,
    Insurance,
    Legs,
    Offer,
    Passengers,
    Payment,
    PaymentMethod,
    Reservation,
    TripType,
    User,
)
from examples.tau.predicates import Ctx
from examples.tau.service import read_back
from talentry import Talent, ToolError, tool
from talentry.rules import grounded, only_if

BAG_FEE, INSURANCE_FEE = 50, 30

USER_ID_GIVEN = grounded("user_id", source="user", why="The agent must first obtain the user id from the user.")
NAMES_GIVEN = grounded(
    "passengers.first_name",
    "passengers.last_name",  # not the date of birth, which people write in many ways
    why="The agent needs to collect the first name, last name, and date of birth for each passenger.",
)


class AirlineTalent(Talent):
    def __init__(self, db: Callable[[], Database]) -> None:
        self.db = db


class Lookup(AirlineTalent):
    """Look up customers, reservations and flights."""

    instruction = "If the customer does not know a reservation's id, find it through their profile."

    @tool(read_only=True)
    def get_user_details(self, user_id: str) -> User:
        """Fetch a profile, with its membership, payment methods and reservation ids."""
        return self.db().user(user_id)

    @tool(read_only=True)
    def get_reservation_details(self, reservation_id: str) -> Reservation:
        """Fetch a reservation."""
        return self.db().reservation(reservation_id)

    @tool(read_only=True)
    def get_flight_status(self, flight_number: str, date: dt.date) -> str:
        """Tell whether a flight is available, on time, delayed, flying, landed or cancelled."""
        return self.db().day(flight_number, date).status

    @tool(read_only=True)
    def list_all_airports(self) -> list[Airport] | dict[str, str]:  # tau1 recorded a dict
        """List the airports' codes and cities."""
        return [Airport(iata=code, city=city) for code, city in CITIES.items()]

    @tool(read_only=True)
    def search_direct_flight(self, origin: str, destination: str, date: dt.date) -> list[Offer]:
        """Find the bookable direct flights between two airports, given by codes such as SFO."""
        return [offer for offer in self.db().departures(origin, date) if offer.destination == destination]

    @tool(read_only=True)
    def search_onestop_flight(self, origin: str, destination: str, date: dt.date) -> list[tuple[Offer, Offer]]:
        """Find the bookable pairs of flights that connect two airports, given by codes such as SFO."""
        pairs: list[tuple[Offer, Offer]] = []
        for first in self.db().departures(origin, date):
            arrival, overnight, _ = first.scheduled_arrival_time_est.partition("+1")
            onward = self.search_direct_flight(first.destination, destination, date + dt.timedelta(bool(overnight)))
            pairs += ((first, second) for second in onward if second.scheduled_departure_time_est >= arrival)
        return pairs


class Booking(AirlineTalent):
    """Book a trip."""

    instruction = f"""
Ask for the user id, then the trip type, origin and destination. All passengers share the flights and the cabin.
Offer insurance: ${INSURANCE_FEE} a passenger, for a full refund on cancelling for health or weather.
What is left of a certificate is lost. Add no bag that the customer does not need.
Free bags for each passenger: {policy.FREE_BAGS}"""

    @tool(
        rules=[
            USER_ID_GIVEN,
            NAMES_GIVEN,
            only_if(policy.five_passengers_at_most),
            only_if(policy.payment_mix),
            only_if(policy.payments_in_profile),
            only_if(policy.bags_charged),
            read_back(
                "Book {flights} ({flight_type}, {origin} to {destination}, {cabin}) for {passengers}, with "
                "{total_baggages} bags ({nonfree_baggages} paid) and insurance: {insurance}, paid by {payment_methods}?"
            ),
        ]
    )
    def book_reservation(
        self,
        user_id: str,
        origin: str,
        destination: str,
        flight_type: TripType,
        cabin: Cabin,
        flights: Legs,
        passengers: Passengers,
        payment_methods: list[Payment],
        total_baggages: NonNegativeInt,
        nonfree_baggages: NonNegativeInt,
        insurance: Insurance,
        ctx: Ctx,
    ) -> Reservation:
        """Book flights. The payments have to add up to the fares, the insurance and the extra bags."""
        db = self.db()
        user, segments = db.user(user_id), [db.priced(leg, cabin, len(passengers)) for leg in flights]
        each = sum(segment.price for segment in segments) + (INSURANCE_FEE if insurance == "yes" else 0)
        price, paid = each * len(passengers) + BAG_FEE * nonfree_baggages, sum(p.amount for p in payment_methods)
        if any(payment.amount < 0 for payment in payment_methods):
            raise ToolError("A payment cannot be negative.")
        if round(paid, 2) != price:
            raise ToolError(f"The price is {price}, and the payments add up to {paid:g}.")
        db.pay(user, payment_methods)
        for leg in flights:
            db.day(*leg.key).available_seats[cabin] -= len(passengers)
        # The benchmark's ids begin HATHAT, HATHAU, HATHAV.
        ids = itertools.chain(
            ("HATHA" + c for c in string.ascii_uppercase[19:]), map("H{:05}".format, itertools.count())
        )
        reservation = Reservation(
            reservation_id=next(free for free in ids if free not in db.reservations),
            user_id=user_id,
            origin=origin,
            destination=destination,
            flight_type=flight_type,
            cabin=cabin,
            flights=segments,
            passengers=passengers,
            payment_history=payment_methods,
            created_at=ctx.now.replace(tzinfo=None),
            total_baggages=total_baggages,
            nonfree_baggages=nonfree_baggages,
            insurance=insurance,
        )
        db.reservations[reservation.reservation_id] = reservation
        user.reservations.append(reservation.reservation_id)
        return reservation


class Changes(AirlineTalent):
    """Change a reservation's flights, cabin, bags or passengers."""

    instruction = (
        "A new cabin holds for all flights, and the difference is paid or refunded. Insurance cannot be added."
    )
    rules = (only_if(policy.reservation_seen), only_if(policy.owner_gave_user_id))

    @tool(
        rules=[
            only_if(policy.basic_economy_keeps_flights),
            only_if(policy.same_trip),
            only_if(policy.cabin_fixed_once_flown),
            only_if(policy.paid_by_card),
            only_if(policy.payment_in_profile),
            read_back("Change {reservation_id} to {flights} in {cabin}, settled with {payment_id}?"),
        ]
    )
    def update_reservation_flights(
        self, reservation_id: str, cabin: Cabin, flights: Legs, payment_id: str
    ) -> Reservation:
        """Change the flights or the cabin.

        Args:
            flights: The whole trip, in order. A flight that is kept in the same cabin keeps its price.
        """
        db = self.db()
        reservation = db.active_reservation(reservation_id)
        kept = {flight.key: flight for flight in reservation.flights if cabin == reservation.cabin}
        seats = len(reservation.passengers)
        segments = [kept.get(leg.key) or db.priced(leg, cabin, seats) for leg in flights]
        difference = sum(new.price for new in segments) - sum(old.price for old in reservation.flights)
        db.settle(reservation, payment_id, difference * seats)
        reservation.flights, reservation.cabin = segments, cabin
        return reservation

    @tool(
        rules=[
            only_if(policy.no_bags_removed),
            only_if(policy.added_bags_charged),
            read_back("Give {reservation_id} {total_baggages} bags, {nonfree_baggages} paid with {payment_id}?"),
        ]
    )
    def update_reservation_baggages(
        self, reservation_id: str, total_baggages: NonNegativeInt, nonfree_baggages: NonNegativeInt, payment_id: str
    ) -> Reservation:
        """Set the numbers of bags, old ones included. Non-free bags beyond those already paid for are charged."""
        reservation = self.db().active_reservation(reservation_id)
        self.db().settle(reservation, payment_id, BAG_FEE * max(0, nonfree_baggages - reservation.nonfree_baggages))
        reservation.total_baggages, reservation.nonfree_baggages = total_baggages, nonfree_baggages
        return reservation

    @tool(
        rules=[
            only_if(policy.same_number_of_passengers),
            read_back("Change the passengers of {reservation_id} to {passengers}?"),
        ]
    )
    def update_reservation_passengers(self, reservation_id: str, passengers: Passengers) -> Reservation:
        """Replace the list of passengers."""
        reservation = self.db().active_reservation(reservation_id)
        if len(passengers) != len(reservation.passengers):
            raise ToolError(f"The number of passengers has to stay {len(reservation.passengers)}.")
        reservation.passengers = passengers
        return reservation


class Cancellation(AirlineTalent):
    """Cancel a reservation."""

    instruction = """
Ask for the reason first: insurance covers only health and weather.
The refund reaches the original payment methods in 5 to 7 business days."""

    @tool(
        rules=[
            only_if(policy.reservation_seen),
            only_if(policy.owner_gave_user_id),
            only_if(policy.nothing_flown),
            only_if(policy.cancellable),
            read_back("Cancel reservation {reservation_id}?"),
        ]
    )
    def cancel_reservation(self, reservation_id: str) -> Reservation:
        """Cancel a whole reservation, and refund its payments."""
        reservation = self.db().active_reservation(reservation_id)
        history = reservation.payment_history
        history += [Payment(payment_id=payment.payment_id, amount=-payment.amount) for payment in history]
        reservation.status = "cancelled"
        return reservation


class Compensation(AirlineTalent):
    """Make up for a cancelled or delayed flight."""

    instruction = "Offer a certificate only when the customer asks for compensation, and for no other cause."

    @tool(
        rules=[
            USER_ID_GIVEN,
            only_if(policy.entitled),
            only_if(policy.amount_per_passenger),
            only_if(policy.delay_led_to_change),
            only_if(policy.facts_confirmed),
        ]
    )
    def send_certificate(self, user_id: str, amount: PositiveFloat) -> str:
        """Add a travel certificate to a profile."""
        methods = self.db().user(user_id).payment_methods
        ids = map("certificate_{}".format, itertools.count(3221322))  # where the benchmark's ids begin
        new = next(free for free in ids if free not in methods)
        methods[new] = PaymentMethod(id=new, source="certificate", amount=amount)
        return f"Certificate {new} added to user {user_id} with amount {amount:g}."
