import asyncio
import builtins

from queuety_pg import Queuety

app = Queuety()


class Unprintable:
    def __str__(self):
        raise RuntimeError

    __repr__ = __str__


def value_of(kind):
    if kind == "huge":
        return "x" * 50_000_000
    odd = {
        "nul": "a\0b",
        "surrogate": "a\ud800b",
        "nan": float("nan"),
        "unprintable": Unprintable(),
    }
    return odd.get(kind, kind)


@app.handler("raise_odd")
def raise_odd(kind):
    raise ValueError(value_of(kind))


@app.handler("return_odd")
def return_odd(kind):
    return {"value": value_of(kind)}


@app.handler("raise_named")
def raise_named(name):
    raise getattr(builtins, name, asyncio.CancelledError)


@app.handler("raise_named_async")
async def raise_named_async(name):
    raise_named(name)
