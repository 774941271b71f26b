"""The conduct and the three tools that both domains have."""

import ast
import math
import operator
from collections.abc import Callable

from talentry import Talent, ToolError, tool
from talentry.rules import Rule, confirmed

_OPERATORS: dict[type[ast.operator], Callable[[float, float], float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
}


def read_back(question: str) -> Rule:
    return confirmed(question, why="obtain explicit user confirmation (yes) to proceed.")


class Service(Talent):
    """How to treat a customer."""

    priority = 1
    instruction = """
Tell only what the customer or a tool has told you, and give no opinions. Decline what the policy forbids.
Make one call at a time, and do not write to the customer in the same reply.
Transfer to a human only what your tools cannot handle, and then say:
YOU ARE BEING TRANSFERRED TO A HUMAN AGENT. PLEASE HOLD ON."""

    @tool(read_only=True)
    def calculate(self, expression: str) -> str:
        """Work out an expression of numbers, + - * / and parentheses, to two decimals."""
        try:
            value = _value(ast.parse(expression.strip(), mode="eval").body)
        except (SyntaxError, ValueError, ArithmeticError, RecursionError) as error:
            raise ToolError(f"This cannot be calculated: {error}.") from None
        if not math.isfinite(value):
            raise ToolError("The result is too large.")
        return str(round(value, 2))

    @tool(read_only=True)
    def think(self, thought: str) -> str:
        """Note a thought. It looks nothing up and changes nothing."""
        return ""

    @tool(read_only=True)  # as in the benchmark, nobody is on the other end
    def transfer_to_human_agents(self, summary: str) -> str:
        """Hand the customer over to a person, with a summary of the matter."""
        return "Transfer successful"


def _value(node: ast.expr) -> float:
    match node:
        case ast.Constant(int() | float() as number):
            return float(number)
        case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
            return -_value(operand) if isinstance(sign, ast.USub) else _value(operand)
        case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
            return _OPERATORS[type(sign)](_value(left), _value(right))
    raise ValueError("only numbers, + - * / and parentheses are allowed")
