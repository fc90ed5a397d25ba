from streambuild.compiler.macros.models import MacroContext


def event_time(text: str) -> str:
    """When the event happened, or when it reached the broker if `text` is not a time."""
    return f"coalesce(parseDateTime64BestEffortOrNull({text}, 3, 'UTC'), _replay_timestamp)"


def is_large(ctx: MacroContext, amount: str) -> str:
    return f"({amount} >= {ctx.variables['large_order_amount']})"
