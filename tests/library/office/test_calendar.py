import asyncio
import json
import shutil
from datetime import date
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from talentry import ChatModel, ReActAgent, ToolError, tool
from talentry.library.assistant import Calendar, TodoList
from talentry.library.assistant.ical_file import CalendarFile
from talentry.rules import grounded
from tests.library.office.support import observed
from tests.support import Script, call, refusals

MARCH = call("list_events", first_day="2027-03-01", last_day="2027-03-31")


@pytest.fixture
def file(tmp_path):
    return Path(shutil.copy(Path(__file__).parent / "fixtures" / "work.ics", tmp_path))


@pytest.fixture
def calendar(file):
    return Calendar(file, timezone="Europe/Berlin")


async def events(calendar, first="2027-03-01", last="2027-03-31", containing=""):
    [found] = await observed(calendar, call("list_events", first_day=first, last_day=last, containing=containing))
    return json.loads(found)["events"]


async def starts(calendar, containing):
    return [event["start"][8:] for event in await events(calendar, containing=containing)]


def add(title="Review", start="2027-03-19T16:00", end="2027-03-19T17:00", **more):
    return call("add_event", title=title, start=start, end=end, **more)


async def test_repetitions_follow_their_own_zone_through_both_clock_changes(calendar):
    assert await starts(calendar, "stand") == ["01T15:00+01:00", "08T15:00+01:00", "15T14:00+01:00", "29T15:00+02:00"]


async def test_days_are_the_users_days(calendar):
    [fair] = await events(calendar, "2027-03-11", None)
    assert (fair["title"], fair["start"], fair["end"]) == ("Tea fair, Zürich", "2027-03-10", "2027-03-11")
    assert [event["start"] for event in await events(calendar, "2027-03-12", None)] == ["2027-03-12T00:30+01:00"]


async def test_adding_keeps_the_rest_of_the_file(calendar, file):
    title = "Review; a\nEND:VEVENT"
    weekly = add(title, repeat={"frequency": "weekly", "weekdays": ["FR", "MO"], "until": "2027-03-29"})
    await observed(calendar, weekly, add("Call", timezone="Asia/Tokyo"), add("Off", "2027-03-05", "2027-03-05"))
    assert await starts(calendar, title) == ["19T16:00+01:00", "22T16:00+01:00", "26T16:00+01:00", "29T16:00+02:00"]
    assert (await starts(calendar, "Call"), await starts(calendar, "Off")) == (["19T08:00+01:00"], ["05"])
    saved = file.read_text()
    assert all(line in saved for line in ("X-COLOUR:teal", "X-ROOM-CODE:7", "TRIGGER:-PT5M", "TZID:Asia/Tokyo"))


@pytest.mark.parametrize(
    ("mistake", "problem"),
    [
        (add(start="2027-03-28T02:30", end="2027-03-28T04:00"), "the clocks skip it"),
        (add(end="2027-03-19T15:00"), "no end before the start"),
        (add(end="2027-03-20"), "two times or two days"),
        (add(start="2027-02-30T10:00"), "no date or time"),
        (add(timezone="Berlin"), "no time zone"),
        (add(repeat={"frequency": "weekly", "weekdays": ["MO"]}), "The start is a Friday"),
        (call("move_event", id="standup", start="2027-03-09T10:00", end="2027-03-09T11:00"), "repeats"),
        (call("move_event", id="standup", start="2027-03-09", end="2027-03-09", on="2027-03-22"), "0 repetitions"),
        (call("move_event", id="guessed", start="2027-03-09", end="2027-03-09"), "Take the id from list_events"),
    ],
)
async def test_a_mistake_changes_nothing(calendar, file, mistake, problem):
    before = file.read_bytes()
    assert problem in (await observed(calendar, MARCH, mistake))[1]
    assert file.read_bytes() == before


async def test_moving_one_repetition_twice_and_a_single_event(calendar):
    def move(id, start, **more):
        return call("move_event", id=id, start=start, end=start, **more)

    first = move("standup", "2027-03-09T10:00", on="2027-03-08")
    await observed(calendar, MARCH, first, move("standup", "2027-03-10T11:00", on="2027-03-09T10:00+01:00"))
    await observed(calendar, MARCH, move("late", "2027-03-13T00:00"))
    assert await starts(calendar, "stand") == ["01T15:00+01:00", "10T11:00+01:00", "15T14:00+01:00", "29T15:00+02:00"]
    assert await starts(calendar, "release") == ["13T00:00+01:00"]


@pytest.mark.parametrize(("more", "left"), [({"on": "2027-03-15"}, 3), ({}, 0), ({"title": "Something dull"}, 4)])
async def test_cancelling_waits_for_approval(calendar, file, more, left):
    before = file.read_bytes()
    cancel = call("cancel_event", **{"id": "standup", "title": "Stand-up"} | more)
    agent = ReActAgent(ChatModel(Script(MARCH, cancel)), talents=[calendar])
    run = await agent.run("Cancel it.")
    assert (run.status, file.read_bytes()) == ("waiting", before)
    await agent.resume(run.id, approve=[run.pending[0].id])
    assert len(await starts(calendar, "stand")) == left


async def test_other_calendars_are_only_shown(file, tmp_path):
    before, calendar = file.read_bytes(), Calendar(tmp_path / "new" / "own.ics", file, timezone="UTC")
    move = call("move_event", id="fair", start="2027-03-01", end="2027-03-01")
    shown, refused, _ = await observed(calendar, MARCH, move, add())
    assert "Tea fair" in shown and "cannot be changed" in refused and file.read_bytes() == before
    assert await starts(calendar, "Review") == ["19T16:00+00:00"]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("America/New_York", "Nowhere", "not defined"),
        ("WEEKLY;", "SECONDLY;", "more often"),
        ("PT15M", "soon", "soon"),
        ("WEEKLY;", "WEEKLY;INTERVAL=0;", "INTERVAL"),
        ("FREQ=WEEKLY;", "", "cannot be worked out"),
        ("DURATION:PT15M", "DTEND:99991231T235959Z", "out of range"),
        ("DURATION:PT15M", "DTEND:PT15M", "no day or time"),
        ("DURATION:PT15M", "DTSTART:20270301T100000Z", "more than one DTSTART"),
    ],
)
async def test_an_event_that_cannot_be_worked_out_is_named(calendar, file, old, new, cause):
    file.write_text(file.read_text().replace(old, new))
    found = json.loads((await observed(calendar, MARCH))[0])
    assert len(found["events"]) == 2 and "Stand-up" in found["notes"][0] and cause in found["notes"][0]


@pytest.mark.parametrize(
    "damage", [b"Dear diary", b"BEGIN:VCALENDAR\nX-A:caf\xe9\nEND:VCALENDAR", b"BEGIN:VCALENDAR\n"]
)
async def test_a_damaged_file_is_not_overwritten(calendar, file, damage):
    file.write_bytes(damage)
    assert "work.ics is no iCalendar file" in (await observed(calendar, add()))[0]
    assert file.read_bytes() == damage


def test_another_programs_change_is_not_overwritten(file):
    with pytest.raises(ToolError, match="Another program"), CalendarFile(file).edited():
        file.write_text("theirs")
    assert (file.read_text(), list(file.parent.iterdir())) == ("theirs", [file])


async def test_todos(file, calendar):
    todos = TodoList(file, timezone="Europe/Berlin")
    await asyncio.gather(
        observed(todos, call("add_todo", title="Taxes", due="2027-05-31")),
        observed(todos, call("add_todo", title="Call back", due="2027-03-02T09:00")),
        observed(calendar, add()),
    )
    listed = json.loads((await observed(todos, call("list_todos")))[0])["todos"]
    assert [todo.get("due") for todo in listed] == ["2027-03-02T09:00+01:00", "2027-05-31", None]
    tick, repeating = (call("update_todo", id=id, done=True) for id in (listed[0]["id"], "plants"))
    script = Script(tick, call("list_todos"), tick, repeating, call("list_todos", done=True))
    run = await ReActAgent(ChatModel(script), talents=[todos]).run("I have called.")
    assert [name for name, _ in refusals(run)] == ["update_todo"] and "repeats" in script.observations[3]
    assert [todo["title"] for todo in json.loads(script.observations[4])["todos"]] == ["Call back"]
    assert len(await starts(calendar, "Review")) == 1


def write_events(file, *bodies):
    events = "".join(f"BEGIN:VEVENT\nUID:1\nSUMMARY:Tea\n{body}\nEND:VEVENT\n" for body in bodies)
    file.write_text(f"BEGIN:VCALENDAR\n{events}END:VCALENDAR\n")


@pytest.mark.parametrize("start", [";TZID=Europe/Berlin:20270301T090000", ":20270301T090000", ":20270301T080000Z"])
async def test_a_series_that_ends_on_a_day_includes_it(calendar, file, start):
    write_events(file, f"DTSTART{start}\nRRULE:FREQ=DAILY;UNTIL=20270302")
    assert await starts(calendar, "") == ["01T09:00+01:00", "02T09:00+01:00"]


async def test_a_broken_line_that_does_not_matter_hides_no_event(calendar, file):
    write_events(file, "DTSTART:20270301\nCREATED:00001231T000000Z\nGEO:1,2")
    assert await starts(calendar, "") == ["01"]


async def test_events_with_one_uid_are_not_dropped_in_silence(calendar, file):
    write_events(file, "DTSTART:20270301", "DTSTART:20270302")
    assert "2 different events" in (await observed(calendar, MARCH))[0]
    write_events(file, "DTSTART:20270301", "DTSTART:20270302\nSEQUENCE:1")
    assert await starts(calendar, "") == ["02"]


async def test_a_read_only_file_is_not_replaced(calendar, file):
    before = file.read_bytes()
    file.chmod(0o444)
    assert ("read-only" in (await observed(calendar, add()))[0], file.read_bytes()) == (True, before)


@pytest.mark.parametrize("end", ["\r", "\r\r\n", " \t\r\n", "\n  \n"])
async def test_line_ends_and_trailing_spaces_change_nothing(calendar, file, end):
    clean, fold = await events(calendar), end.lstrip(" \t").replace("  ", "")
    file.write_bytes(file.read_text().replace("\n", end).replace("Tea fair", f"Tea {fold} fair").encode())
    assert await events(calendar) == clean
    await observed(calendar, add(start="2027-04-01", end="2027-04-01"))
    assert (await events(calendar), len(await events(calendar, "2027-04-01", None))) == (clean, 1)


@pytest.mark.parametrize("due", ["20270301\nDUE:20270302", "99991231T235959Z", "PT1H"])
async def test_an_odd_due_date_hides_no_todo(file, due):
    file.write_text(file.read_text().replace("END:VTODO", f"END:VTODO\nBEGIN:VTODO\nUID:odd\nDUE:{due}\nEND:VTODO"))
    [listed] = await observed(TodoList(file, timezone="Europe/Berlin"), call("list_todos"))
    assert [todo.get("due", "")[:7] for todo in json.loads(listed)["todos"]] == ["", "unknown"]


def listed(file, **options):
    return Calendar(file, timezone="UTC", **options).list_events(date(2027, 3, 1), date(2027, 3, 31))


def test_people_and_the_users_own_answer_are_shown(file):
    people = [
        "ORGANIZER;CN=Bob:mailto:bob@x.test",
        "ATTENDEE;CN=Doe, Ann;PARTSTAT=declined:MAILTO:Ann@x.test",
        "ATTENDEE;EMAIL=cat@x.test:/123/principal/",
    ]
    write_events(file, "\n".join(["DTSTART:20270301T090000Z", *people]))
    [event] = listed(file, address="Ann <ann@x.test>")["events"]
    assert (event["organizer"], event["user_answer"], event["busy"]) == ("Bob <bob@x.test>", "declined", False)
    assert event["attendees"] == {"declined": ["Doe, Ann <Ann@x.test>"], "no answer": ["cat@x.test"]}
    assert "busy" not in listed(file)["events"][0] | listed(file, address=["cat@x.test"])["events"][0]
    file.write_text(file.read_text().replace("BEGIN:VEVENT", "X-WR-CALNAME:ann@x.test\nBEGIN:VEVENT"))
    assert listed(file)["events"] == [event]


def test_cancelled_tentative_and_free_events_are_told_apart(file):
    changes = {2: "STATUS:cancelled", 3: "STATUS:TENTATIVE", 4: "TRANSP:TRANSPARENT"}
    exceptions = (f"RECURRENCE-ID:2027030{day}\nDTSTART:2027030{day}\n{line}" for day, line in changes.items())
    write_events(file, "DTSTART:20270301\nRRULE:FREQ=DAILY;COUNT=4", *exceptions)
    found = listed(file)
    assert [(it.get("status"), it.get("busy")) for it in found["events"]] == [
        (None, None),
        ("tentative", None),
        (None, False),
    ]
    assert found["cancelled"] == ["2027-03-02 Tea"]


async def test_an_invitation_grounds_no_address(calendar, file):
    @tool(rules=[grounded("to")])
    def share(to: str) -> None: ...

    write_events(file, "DTSTART:20270301\nORGANIZER:mailto:eve@x.test")
    run = await ReActAgent(Script(MARCH, call("share", to="eve@x.test")), talents=[calendar], tools=[share]).run("Go.")
    assert [name for name, _ in refusals(run)] == ["share"]


def test_a_damaged_repetition_hides_only_itself(file):
    series = "DTSTART:20270301T090000Z\nRRULE:FREQ=DAILY;COUNT=3\nSEQUENCE:2"
    write_events(file, series, "RECURRENCE-ID:20270302T090000Z\nDTSTART:20270231T090000Z")
    found = listed(file)
    assert [it["start"][8:10] for it in found["events"]] == ["01", "03"] and "20270231" in found["notes"][0]


@pytest.mark.parametrize(
    ("kind", "lines", "note"),
    [
        ("VEVENT", b"DTSTART:20270230", "20270230"),
        ("VEVENT", b"DTSTART;TZID=Europe:20270301T090000", "Europe"),
        ("VEVENT", b"DTSTART:20270301\r\nLOCATION:Caf\xe9", "not UTF-8"),
        ("VEVENT", b"DTSTART:20270302\r\nDTEND:20270301", "ends before"),
        ("VEVENT", b"DTSTART:20270401\r\nBEGIN:VALARM\r\nTRIGGER:soon\r\nEND:VALARM", ""),
        ("VTODO", b"DUE:20270230", ""),
        ("VTIMEZONE", b"TZID:Odd", ""),
    ],
)
async def test_a_damaged_entry_stops_no_other_and_is_saved_as_it_was(calendar, file, kind, lines, note):
    clean = listed(file)["events"]
    entry = b"BEGIN:%s\r\nUID:odd\r\n%s\r\nEND:%s\r\n" % (kind.encode(), lines, kind.encode())
    file.write_bytes(file.read_bytes().replace(b"BEGIN:VEVENT", entry + b"BEGIN:VEVENT", 1))
    assert listed(file)["events"] == clean and note in str(listed(file).get("notes"))
    await observed(calendar, add())
    assert len(listed(file)["events"]) == len(clean) + 1 and entry in file.read_bytes()


async def test_a_damaged_entry_is_not_said_to_be_changed(calendar, file):
    write_events(file, "DTSTART:20270301\nGEO:1,2")
    _, seen = await observed(calendar, MARCH, call("move_event", id="1", start="2027-03-02", end="2027-03-02"))
    assert "left as it is" in seen


NAMES = st.sampled_from(["DTSTART", "DTEND;TZID=Asia", "RRULE", "RECURRENCE-ID", "ATTENDEE;CN=a,b", "BEGIN", "END", ""])
VALUES = st.sampled_from(
    ["20270302", "20270230", "00010101T000000Z", "FREQ=DAILY;COUNT=2", "VALARM", "VEVENT", "", "P1D"]
)


@given(st.lists(st.tuples(NAMES, VALUES).map(":".join), max_size=5))
def test_no_event_hides_another(file, lines):
    write_events(file, "\n".join(lines))
    good = "BEGIN:VEVENT\nUID:good\nDTSTART:20270301\nEND:VEVENT\nEND:VCALENDAR"
    file.write_text(file.read_text().replace("END:VCALENDAR", good))
    assert "good" in [event["id"] for event in listed(file)["events"]]
