"""Makes gdb show Flan's strings, slices, Vecs, Maps and enums by their contents, and go to the
Flan code that has failed when an error is not handled.

Load it with `source flan.py`. `print -raw-values -- x` still shows the fields.
"""

import gdb

SIGTRAP, SI_TKILL = 5, -6


class String:
    def __init__(self, value):
        self.value = value

    def display_hint(self):
        return "string"

    def to_string(self):
        length = int(self.value["len"])
        if length <= 0:
            return ""
        return self.value["ptr"].lazy_string(encoding="utf-8", length=length)


class Sequence:
    def __init__(self, first, length):
        self.first, self.length = first, int(length)

    def display_hint(self):
        return "array"

    def to_string(self):
        return None if self.length > 0 else "{}"

    def children(self):
        # It is lazy, so gdb reads no more than `print elements` of them.
        return ((f"[{index}]", self.first[index]) for index in range(self.length))


class Map(Sequence):
    def display_hint(self):
        return "map"

    def children(self):
        for name, entry in super().children():
            yield f"{name}.key", entry["key"]
            yield f"{name}.value", entry["value"]


class Enum:
    """Shows only the variant that the tag selects."""

    def __init__(self, value):
        self.value, self.variant = value, str(value["tag"])

    def to_string(self):
        return self.variant

    def children(self):
        for member in self.value.type.fields()[1:]:
            if member.name == self.variant:
                for field in member.type.fields():
                    yield field.name, self.value[member][field]


def printer_for(value):
    ty = value.type
    if ty.code != gdb.TYPE_CODE_STRUCT or ty.name is None:
        return None
    fields = ty.fields()
    names = [field.name for field in fields]
    if names == ["ptr", "len"] and ty.name == "string":
        return String(value)
    if names == ["ptr", "len"] and ty.name.startswith("["):
        return Sequence(value["ptr"], value["len"])
    if ty.name.startswith("(Vec ") and "items" in names:
        return Sequence(value["items"], value["len"])
    if ty.name.startswith("(Map ") and "entries" in names:
        return Map(value["entries"]["items"], value["entries"]["len"])
    # An enum's variants start where its tag does, as no C struct's members do.
    is_overlaid = len(fields) > 1 and all(getattr(it, "bitpos", None) == 0 for it in fields)
    if is_overlaid and names[0] == "tag":
        return Enum(value)
    return None


def is_raised_trap():
    """Breakpoints and steps are SIGTRAPs too, and a stop's event does not name that signal."""
    try:
        signal = gdb.parse_and_eval("$_siginfo")
        return (int(signal["si_signo"]), int(signal["si_code"])) == (SIGTRAP, SI_TKILL)
    except gdb.error:
        return False


def show_failed_frame(_event):
    """An unhandled error stops with SIGTRAP, some frames inside the runtime."""
    if not is_raised_trap():
        return
    frame = gdb.newest_frame()
    while frame is not None:
        table = frame.find_sal().symtab
        if table is not None and table.filename.endswith(".flan"):
            frame.select()
            gdb.execute("frame")
            return
        frame = frame.older()


gdb.pretty_printers.append(printer_for)
gdb.events.stop.connect(show_failed_frame)
