"""A request's body is put together from pieces as it is written."""

import asyncio
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from talentry import ChatModel, OutageError
from talentry.providers.transport.body import Array, JsonBody

texts = st.text('a%b\0"\\é[],', max_size=6)


@given(st.dictionaries(texts, texts | st.lists(texts, max_size=4), max_size=4))
def test_a_body_is_the_json_of_its_fields_and_knows_its_size(fields):
    def spliced(value):
        return Array([json.dumps(item).encode() for item in value]) if isinstance(value, list) else value

    body = JsonBody({"inner": {name: spliced(value) for name, value in fields.items()}})
    assert json.loads(bytes(body)) == {"inner": fields}
    assert body.size == len(bytes(body))


async def test_an_option_that_is_no_json_is_named(wire):
    with pytest.raises(TypeError, match="cannot hold a complex"):
        await wire.chat("openai", "Hi", extra_body={"n": 1j}).complete("hi")


async def test_a_server_that_stops_reading_a_large_request_is_an_outage():
    connections = []
    async with await asyncio.start_server(lambda _, writer: connections.append(writer), "127.0.0.1") as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1"
        model = ChatModel("openai:m", base_url=url, timeout=0.2, max_retries=0)
        with pytest.raises(OutageError, match="Timeout"):
            await asyncio.wait_for(model.complete("x" * 30_000_000), 30)
        for writer in connections:
            writer.transport.abort()
