import asyncio
import json
from urllib.parse import unquote

import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st

from talentry import DefinitionError, ReActAgent, ToolError, events
from talentry.gateways import OpenAPIGateway
from talentry.gateways.openapi.encoding import request_for
from tests.gateways.specs import body_of, only_tool, spec_of
from tests.support import Script, call

LIST, OBJECT = ["a b", "c,d"], {"r": 1, "g": True}
ITEM = spec_of({"/items/{id}/notes": {"get": {}}})
SECRET = "s3cret/key+1"


async def outcome(gateway, step):
    script = Script(step)
    run = await ReActAgent(script, talents=[gateway]).run("go")
    return run, script


@pytest.mark.parametrize(
    ("place", "style", "explode", "value", "sent"),
    [
        ("query", "form", True, LIST, "/x?v=a%20b&v=c%2Cd"),
        ("query", "form", False, LIST, "/x?v=a%20b,c%2Cd"),
        ("query", "form", True, OBJECT, "/x?r=1&g=true"),
        ("query", "form", False, OBJECT, "/x?v=r,1,g,true"),
        ("query", "form", True, "a&b=c#", "/x?v=a%26b%3Dc%23"),
        ("query", "form", True, None, "/x"),
        ("query", "spaceDelimited", False, [1, 2], "/x?v=1%202"),
        ("query", "pipeDelimited", False, [1, 2.0], "/x?v=1%7C2"),
        ("query", "deepObject", True, {"a": {"b": 1}}, "/x?v%5Ba%5D%5Bb%5D=1"),
        ("path", "simple", True, OBJECT, "/x/r=1,g=true"),
        ("path", "simple", False, "é?#", "/x/%C3%A9%3F%23"),
        ("path", "label", True, [1, 2], "/x/.1.2"),
        ("path", "matrix", True, [1, 2], "/x/;v=1;v=2"),
        ("path", "matrix", False, OBJECT, "/x/;v=r,1,g,true"),
    ],
)
async def test_styles(service, place, style, explode, value, sent):
    parameter = {"name": "v", "in": place, "style": style, "explode": explode, "schema": {}}
    await only_tool(spec_of({"/x/{v}" if place == "path" else "/x": {"get": {"parameters": [parameter]}}}), service)(
        v=value
    )
    assert service.lines == [f"GET {sent}"]


async def test_one_name_in_several_places(service):
    parameters = [{"name": "id", "in": place, "schema": {}} for place in ("query", "header", "cookie")]
    spec = spec_of({"/x/{id}": {"parameters": parameters, "put": body_of({"properties": {"id": {}}})}})
    tool = only_tool(spec, service)
    await tool(id=1, query_id=2, header_id=[3, 4], cookie_id="5; admin=1", body={"id": 6})
    [request] = service.requests
    assert (request.raw_path, request.headers["id"], service.bodies) == ("/x/1?id=2", "3,4", [b'{"id": 6}'])
    assert list(request.cookies) == ["id"]
    with pytest.raises(ToolError, match="line break"):
        await tool(id=1, header_id="a\r\nAdmin: 1", body={})
    with pytest.raises(ToolError, match="cannot be given inside"):
        both = [{"name": name, "in": "query"} for name in ("filter", "limit")]
        await only_tool(spec_of({"/": {"get": {"parameters": both}}}), service)(filter={"limit": 9999})


async def test_swagger_2(service):
    tags = {"name": "tags", "in": "query", "type": "array", "items": {"type": "string"}}
    note = {"name": "note", "in": "formData", "type": "string", "required": True}
    paths = {"/a": {"post": {"parameters": [tags, note]}, "put": {"parameters": [{"name": "b", "in": "body"}]}}}
    spec = {"swagger": "2.0", "host": service.url[7:], "basePath": "/v2", "schemes": ["http"], "paths": paths}
    post, put = OpenAPIGateway(spec).catalog
    await post(tags=["x", "y"], note="a&b")
    await put(body=[1])
    assert (service.lines, service.bodies) == (["POST /v2/a?tags=x,y", "PUT /v2/a"], [b"note=a%26b", b"[1]"])


@pytest.mark.parametrize("value", ["", ".", "..", "../admin", "1/secret", "..\\admin", "//elsewhere", "..;x"])
async def test_a_path_argument_cannot_leave_its_segment(service, value):
    with pytest.raises(ToolError):
        await only_tool(ITEM, service)(id=value)
    assert service.lines == []


async def test_slashes_where_a_service_wants_them(service):
    tool = only_tool(ITEM, service, slashes_in_paths=True)
    await tool(id="group/project")
    with pytest.raises(ToolError):
        await tool(id="group/../..")
    assert service.lines == ["GET /items/group%2Fproject/notes"]


@given(st.text("./\\%2eEfF?#@:; a\n", max_size=8))
def test_any_path_argument_arrives_whole_or_is_refused(value):
    [tool] = OpenAPIGateway(ITEM).catalog
    try:
        path = request_for(tool.signature.operation, {"id": value}, slashes_in_paths=False).path
    except ToolError:
        assert {"/", "\\", "."} & set(value) or not value
    else:
        assert unquote(path).split("/") == ["", "items", value, "notes"]
        assert not {"?", "#"} & set(path)


async def test_a_path_argument_cannot_reach_a_denied_operation(service):
    paths = {path: {"get": {}} for path in ("/users/{id}", "/users/export", "/users/{id}:keys")}
    tool = only_tool(spec_of(paths), service, deny=["/users/export", "*:keys"])
    for value in ("export", "7:keys"):
        with pytest.raises(ToolError, match="another operation"):
            await tool(id=value)
    await tool(id="exporter")
    assert service.lines == ["GET /users/exporter"]


@pytest.mark.parametrize("how", ["bearer", "token function", "basic", "header", "query", "cookie"])
async def test_credentials_are_sent_and_never_seen(service, how):
    options = {"bearer": {"bearer": SECRET}, "token function": {"bearer": lambda: SECRET}}
    options |= {"basic": {"basic": ("ann", SECRET)}}
    key = {"name": "key", "in": how if how not in options else "header"}
    parameters = [{"name": "Authorization", "in": "header"}, *([] if how in options else [key])]
    components = {"securitySchemes": {"Key": {"type": "apiKey", **key}}}
    spec = spec_of({"/me": {"get": {"parameters": parameters}}}, components=components)
    service.respond = lambda request: web.json_response([request.raw_path, dict(request.headers)], status=403)
    gateway = OpenAPIGateway(spec, base_url=service.url, **options.get(how, {"api_key": SECRET}))

    run, script = await outcome(gateway, call("get_me"))
    [request] = service.requests
    sent = [request.headers.get("Authorization"), request.headers.get("key"), request.query.get("key")]
    basic = "Basic YW5uOnMzY3JldC9rZXkrMQ=="
    assert {SECRET, f"Bearer {SECRET}", basic} & {*sent, request.cookies.get("key")}
    assert gateway.catalog[0].parameters["properties"] == {}
    assert "[secret]" in script.observations[0]
    assert not any(part in run.to_json() + repr(script.requests) for part in ("s3cret", "YW5u"))


async def test_redirects_stay_on_the_host(service, other_service):
    places = {"/items/1/notes": "/moved", "/items/2/notes": f"{other_service.url}/x", "/items/3/notes": "notes"}
    service.respond = lambda request: (
        web.Response(status=307, headers={"Location": places[request.path]})
        if request.path in places
        else web.Response(text=str(request.headers["Authorization"] == f"Bearer {SECRET}"))
    )
    tool = only_tool(ITEM, service, bearer=SECRET)
    assert await tool(id=1) == "True"
    for elsewhere_or_endless in (2, 3):
        with pytest.raises(ToolError, match=r"307.*not followed"):
            await tool(id=elsewhere_or_endless)
    assert other_service.lines == []


@pytest.mark.parametrize(
    ("method", "status", "recorded"), [("get", 503, "error"), ("post", 422, "error"), ("put", 503, "failed")]
)
async def test_an_http_error_is_a_failed_call(service, method, status, recorded):
    service.respond = lambda request: web.json_response({"detail": "out of stock"}, status=status)
    gateway = OpenAPIGateway(spec_of({"/x": {method: {}}}), base_url=service.url)
    run, script = await outcome(gateway, call(f"{method}_x"))
    assert [event.outcome for event in run.trace.of(events.CallFinished)] == [recorded]
    assert f"HTTP {status}" in script.observations[0]
    assert "out of stock" in script.observations[0]
    assert (len(service.lines), gateway.catalog[0].read_only) == (1, method == "get")


@pytest.mark.parametrize(("method", "fault"), [("put", "hangs up"), ("delete", "hangs up"), ("post", "is silent")])
async def test_a_write_with_no_response_is_not_sent_again(service, method, fault):
    over = asyncio.Event()

    async def respond(request):
        await over.wait() if fault == "is silent" else request.transport.close()
        return web.Response()

    service.respond = respond
    timeout = 1 if fault == "is silent" else 30
    gateway = OpenAPIGateway(
        spec_of({"/x": {method: {}}}), base_url=service.url, timeout=timeout, confirm_destructive=False
    )
    run, _ = await outcome(gateway, call(f"{method}_x"))
    over.set()
    assert ([pending.kind for pending in run.pending], len(service.lines)) == (["unknown"], 1)


async def test_a_service_that_is_down_has_done_nothing(service):
    tool = only_tool(spec_of({"/x": {"post": {}}}), service)
    await service.__aexit__()
    with pytest.raises(ToolError, match="nothing was sent"):
        await tool()


async def test_responses(service):
    tool = only_tool(spec_of({"/x": {"get": {}}}), service, max_response_bytes=100)
    responses = [
        web.json_response({"a": 1}),
        web.Response(status=204),
        web.Response(text="café", charset="latin-1"),
        web.Response(body=b"\x89PNG\0", content_type="image/png"),
        web.Response(text=json.dumps(["x"] * 10**6), content_type="application/json"),
    ]
    service.respond = lambda request: responses.pop(0)
    *small, large = [await tool() for _ in range(5)]
    assert small == [{"a": 1}, {"status": 204}, "café", "[5 bytes of image/png, not shown]"]
    assert len(large) < 200
    assert "cut at 100 bytes" in large


async def test_a_downloaded_spec_does_not_choose_where_credentials_go(service, other_service):
    service.respond = lambda request: web.json_response(ITEM | {"servers": [{"url": other_service.url}]})
    with pytest.raises(DefinitionError, match="pass it as base_url"):
        await OpenAPIGateway(f"{service.url}/spec", bearer=SECRET).load()
    [tool] = await OpenAPIGateway(f"{service.url}/spec", bearer=SECRET, base_url=other_service.url).search("notes")
    await tool(id=1)
    assert ["Authorization" in sent.headers for sent in service.requests + other_service.requests] == [0, 0, 1]


@pytest.mark.parametrize("status", [302, 500, 502, 503, 504])
async def test_a_write_that_may_have_had_its_effect_is_not_repeated_unasked(service, status):
    service.respond = lambda request: web.Response(status=status)
    gateway = OpenAPIGateway(spec_of({"/x": {"post": {}}}), base_url=service.url)
    run = await ReActAgent(script := Script(call("post_x"), call("post_x")), talents=[gateway]).run("go")
    assert f"HTTP {status}" in script.observations[0]
    assert ([pending.kind for pending in run.pending], service.lines) == (["approval"], ["POST /x"])


@pytest.mark.parametrize(("status", "recorded"), [(201, "ok"), (303, "ok"), (302, "failed")])
async def test_a_write_that_names_a_location(service, status, recorded):
    service.respond = lambda request: web.Response(status=status, headers={"Location": "/elsewhere"})
    run, script = await outcome(OpenAPIGateway(spec_of({"/x": {"post": {}}}), base_url=service.url), call("post_x"))
    assert [event.outcome for event in run.trace.of(events.CallFinished)] == [recorded]
    assert "/elsewhere" in script.observations[0]


_PETS = {"oneOf": [{"type": "object"}, {"required": ["kind"]}], "discriminator": {"propertyName": "kind"}}
_PHOTO = {"type": "object", "properties": {"photo": {"type": "string", "contentMediaType": "image/png"}}}


@pytest.mark.parametrize(
    ("body", "arguments", "sent"),
    [
        (body_of(_PETS), {"body": {"kind": "cat"}}, b'{"kind": "cat"}'),
        (body_of({"type": "string", "enum": [1, True]}), {"body": "true"}, b'"true"'),
        (body_of({"type": "string"}, "text/*"), {"body": 'a"b'}, b'a"b'),
        (body_of({}, "application/octet-stream"), {"body": {"base64": "AAEC"}}, b"\0\1\2"),
        (body_of(_PHOTO, "multipart/form-data"), {"photo": {"base64": "AAEC"}}, b"\r\n\0\1\2\r\n"),
    ],
)
async def test_bodies_as_specs_really_describe_them(service, body, arguments, sent):
    await outcome(OpenAPIGateway(spec_of({"/x": {"post": body}}), base_url=service.url), call("post_x", **arguments))
    assert sent in service.bodies[0]


async def test_a_query_written_into_the_path_and_a_token_with_its_scheme(service):
    await only_tool(spec_of({"/find?q={q}&v=2": {"get": {}}}), service, bearer=f"Bearer {SECRET}")(q="a&b")
    assert service.lines == ["GET /find?q=a%26b&v=2"]
    assert service.requests[0].headers["Authorization"] == f"Bearer {SECRET}"
