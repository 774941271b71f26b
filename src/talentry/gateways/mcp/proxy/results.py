"""What rules read in the proxied server's response to a call."""

from typing import Any

from talentry.enforcement.external_results import value_from_mcp
from talentry.errors import ToolError
from talentry.gateways.mcp import wire
from talentry.gateways.mcp.connection import ServerFailed
from talentry.gateways.mcp.proxy.messages import Message, object_at
from talentry.session.run_state import Suspended


def value_for_rules(response: Message, tool: Message) -> Any:
    """Return the tool's value. Raise for anything but a finished success, so that nothing else counts as evidence."""
    if "error" in response or not isinstance(result := response.get("result"), dict):
        raise ServerFailed(str(object_at(response, "error").get("message", "The server's response has no result.")))
    if (kind := result.get("resultType", "complete")) == "input_required":
        raise Suspended
    blocks = content if isinstance(content := result.get("content"), list) else []
    holders = (object_at(block, "resource") or object_at(block) for block in blocks)
    texts = [text for holder in holders if isinstance(text := holder.get("text"), str)]
    data = result.get("structuredContent")
    if result.get("isError"):
        is_harmless = object_at(result, "_meta").get(wire.STATE) in wire.WITHOUT_EFFECT
        raise (ToolError if is_harmless else ServerFailed)("\n".join(texts) or str(data or "The tool failed."))
    if kind != "complete" or task_id_in(response):
        raise ServerFailed("The server has not finished the call.")
    return value_from_mcp(texts, data, object_at(tool, "outputSchema", "properties").keys() == {"result"})


def task_id_in(response: Message) -> str | None:
    """Return the id of the task that the server has answered a call with, in either revision's form."""
    result = object_at(response, "result")
    task_id = (result if result.get("resultType") == "task" else object_at(result, "task")).get("taskId")
    return task_id if isinstance(task_id, str) else None


def end_of_task(method: str, response: Message) -> Message | None:
    """Return the call's own response, if this response to a request about its task says how the task has ended."""
    task = object_at(response, "result")
    if method == "tasks/result":
        return response
    if task.get("status") in ("failed", "cancelled"):
        return {"error": object_at(task, "error") or {"message": f"The task's status is {task['status']}."}}
    return {"result": task["result"]} if task.get("status") == "completed" and "result" in task else None
