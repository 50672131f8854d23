"""Runs AI agents and routes their work. The public names are listed in __init__.pyi, and imported on first use."""


def _exports():
    """The module of each name, from the stub's lines: from MODULE import NAME as NAME."""
    stub = __spec__.loader.get_data(f"{__path__[0]}/__init__.pyi").decode()
    return {words[3]: words[1] for words in map(str.split, stub.splitlines()) if words[:1] == ["from"]}


_MODULES = _exports()
# Worker needs an extra, so a star import leaves it out.
__all__ = sorted(_MODULES.keys() - {"Worker"})


def __getattr__(name):
    if name not in _MODULES:
        raise AttributeError(f"module 'pointsman' has no attribute {name!r}")
    from importlib import import_module

    value = globals()[name] = getattr(import_module(_MODULES[name]), name)
    return value


def __dir__():
    return __all__
