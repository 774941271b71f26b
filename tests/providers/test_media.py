import base64
from dataclasses import dataclass

import pytest

from talentry import BadRequestError, Interceptor, Media, Message, Metadata, ReActAgent, Talent, events, tool
from talentry.session.window import size
from tests.providers.wire import DIALECTS, Said, turns
from tests.support import Script, call, failure

IMAGE = Media.image(b"\x89PNG a picture")
PDF = Media.document(b"%PDF-1.7 a contract", name="contract.pdf")
AUDIO = Media.audio(b"RIFF....WAVE a call")
TAKEN = {
    "openai": [IMAGE, PDF, AUDIO],
    "openai-responses": [IMAGE, PDF],
    "anthropic": [IMAGE, PDF],
    "gemini": [IMAGE, PDF, AUDIO],
    "ollama": [IMAGE],
}
FETCH = Said(calls=[("fetch", {})])


@dataclass
class Case:
    title: str
    files: list[Media]


def fetch() -> Case:
    return Case("Damaged parcel", [IMAGE, PDF, AUDIO])


def media_in(sent):
    return [media for media in (IMAGE, PDF, AUDIO) if base64.b64encode(media.data).decode() in sent]


@pytest.mark.parametrize("provider", DIALECTS)
@pytest.mark.parametrize("media", [IMAGE, PDF, AUDIO], ids=lambda media: media.kind)
async def test_a_prompt_of_media_alone_is_sent_or_refused_by_name(wire, provider, media):
    model = wire.chat(provider, Said("Seen."))
    if media in TAKEN[provider]:
        assert ((await model.run(media, session="s")).output, media_in(wire.sent())) == ("Seen.", [media])
    else:
        with pytest.raises(BadRequestError, match=f"cannot take {media.media_type}"):
            await model.run(media, session="s")
        assert (await model.run("Never mind.", session="s")).output == "Seen."


@pytest.mark.parametrize("provider", DIALECTS)
@pytest.mark.parametrize("tool_mode", ["native", "text"])
async def test_a_tools_media_reaches_the_model_and_survives_the_store(wire, provider, tool_mode, tmp_path):
    for steps in ([FETCH, Said("Seen.")], [Said("Yes.")]):
        model = wire.chat(provider, *steps, tool_mode=tool_mode)
        await ReActAgent(model, tools=[fetch], store=f"sqlite:///{tmp_path}/runs.db").run("go", session="s")
    assert media_in(wire.sent(1)) == TAKEN[provider]
    assert wire.sent(1).count("is left out") == 3 - len(TAKEN[provider])
    assert "Damaged parcel" in wire.sent(1)
    assert turns(wire.bodies[2])[: len(turns(wire.bodies[1]))] == turns(wire.bodies[1])


@pytest.mark.parametrize("provider", DIALECTS)
async def test_a_text_document_goes_as_text(wire, provider, tmp_path):
    (tmp_path / "notes.md").write_text("Ring on Monday.")
    await wire.chat(provider, Said("Seen.")).complete(["Read this.", Media.document(tmp_path / "notes.md")])
    assert "Ring on Monday." in wire.sent()


async def test_a_model_without_eyes_is_told_of_a_tools_media_but_fails_on_the_users(wire):
    blind = failure(400, "unknown variant `image_url`, expected `text`")
    run = await wire.chat("deepseek", FETCH, blind, Said("I cannot see it."), tools=[fetch]).run("go")
    assert (run.output, media_in(wire.sent()), wire.sent().count("is left out")) == ("I cannot see it.", [], 3)
    with pytest.raises(BadRequestError, match="image_url"):
        await wire.chat("deepseek", blind).run(["What is this?", IMAGE])


@pytest.mark.parametrize(("change", "shown"), [(lambda case: case.files[1], [PDF]), (str.upper, []), (repr, [])])
async def test_an_interceptor_decides_which_media_is_shown(change, shown):
    class Changing(Interceptor):
        async def on_tool(self, call, ctx, proceed):
            return change(await proceed(call))

    script = Script(call("fetch"))
    await ReActAgent(script, tools=[fetch], interceptors=[Changing()]).run("go")
    assert script.requests[-1].messages[-1].media == shown


async def test_a_sensitive_talents_media_is_not_exported():
    class Records(Talent):
        metadata = Metadata(sensitive=True)

        @tool
        def scan(self) -> Media:
            return PDF

    secret = await ReActAgent(Script(call("scan")), talents=[Records()]).run(IMAGE)
    plain = await ReActAgent(Script(call("fetch")), tools=[fetch]).run("go")
    assert (media_in(secret.to_json()), media_in(plain.to_json())) == ([], [IMAGE, PDF, AUDIO])


async def test_changing_screenshots_are_no_loop():
    frames = (Media.image(b"\x89PNG %d" % n) for n in range(10))

    def screenshot() -> Media:
        return next(frames)

    run = await ReActAgent(Script(*[call("screenshot")] * 8), tools=[screenshot]).run("go")
    assert (run.status, len({event.result for event in run.trace.of(events.CallFinished)})) == ("done", 8)


def test_media_counts_towards_the_context():
    def tokens(media):
        return size(Message.user(media))

    assert tokens(IMAGE) > 1000
    assert tokens(Media.document(b"%PDF-" + b"/Type /Page " * 10)) > 9 * tokens(PDF) > 9000
    assert tokens(Media.audio(AUDIO.data + bytes(10**6))) > 1000
    assert 1000 < tokens(Media.document(b"word" * 1000, "text/plain")) < 1100


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Media.image(b"no picture"), "Pass media_type"),
        (lambda: Media.image(PDF.data), r"Use Media\.document"),
        (lambda: Media.image(b"", "image/png"), "not empty"),
        (lambda: Media.image(bytes(2**25 + 1), "image/png"), "at most 32 MB"),
    ],
)
def test_bad_media_names_its_cause(make, message):
    with pytest.raises(ValueError, match=message):
        make()
