"""Seeded programs that pass and return standard types, and print each value as JSON before they do.

Each line of their output is `FUNCTION PARAMETER VALUE`, where a parameter may be `retval`.
"""

import random
from typing import NamedTuple


class Kind(NamedTuple):
    type: str
    make: object  # gives the source of a random value


class Generator:
    def __init__(self, seed):
        self.rng = random.Random(seed)

    def text(self):
        length = self.rng.choice([0, 1, 7, 15, 16, 22, 23, 40, 200])
        text = "".join(self.rng.choice("abc /-é") for _ in range(length // 2))
        return '"' + text.ljust(length // 2 + length % 2) + '"'

    def number(self):
        return str(self.rng.randint(-30000, 30000))

    def some(self, kind, most=4):
        return ", ".join(kind.make() for _ in range(self.rng.randint(0, most)))

    def either(self, *makers):
        return lambda: self.rng.choice(makers)()

    def program(self, count):
        functions = [self.function(f"f{i}") for i in range(count)]
        calls = "".join(self.CALL.format(i) for i in range(count))
        return self.PRELUDE + "\n".join(functions) + self.MAIN.replace("@", calls)


class Cxx(Generator):
    CALL, MAIN = "call_f{}();", "\nint main() { @ }\n"
    PRELUDE = r"""
#include <array>
#include <cstdio>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>
using namespace std;
struct Item { long id; string name; };
void show(long n) { printf("%ld", n); }
void show(string_view s) { printf("\"%.*s\"", (int)s.size(), s.data()); }
void show(const Item &i) { printf("{\"id\":%ld,\"name\":", i.id); show(i.name); printf("}"); }
template <class T> void show(const optional<T> &o);
template <class T> void show(const vector<T> &v);
template <class T> void each(const T &all)
{
    const char *between = "";
    printf("[");
    for (const auto &one : all) { printf("%s", between); show(one); between = ","; }
    printf("]");
}
template <class T> void show(const vector<T> &v) { each(v); }
template <class T, size_t N> void show(const array<T, N> &v) { each(v); }
template <class T, size_t N> void show(const span<T, N> &v) { each(v); }
template <class T> void show(const optional<T> &o) { if (o) show(*o); else printf("\"nullopt\""); }
template <class T> void show(const unique_ptr<T> &p) { if (p) show(*p); else printf("\"0x0\""); }
template <class T> void show(const shared_ptr<T> &p) { if (p) show(*p); else printf("\"0x0\""); }
template <class T> void tell(const char *what, const T &value) { printf("%s ", what); show(value); puts(""); }
template <class T> vector<T> &lasting(vector<T> v) { static vector<T> kept[999]; static int n; return kept[n++] = v; }
"""

    def element(self, depth=0):
        kinds = [Kind(name, self.number) for name in ("short", "int", "long")]
        kinds += [Kind("string", lambda: f"string({self.text()})"), Kind("string_view", self.text)] * 2
        kinds.append(Kind("Item", lambda: f"Item{{{self.number()}, {self.text()}}}"))
        if depth < 1:
            inner = self.element(depth + 1)
            vector, optional = f"vector<{inner.type}>", f"optional<{inner.type}>"
            kinds.append(Kind(vector, lambda: f"{vector}{{{self.some(inner, 2)}}}"))
            kinds.append(Kind(optional, self.either(lambda: f"{optional}()", lambda: f"{optional}({inner.make()})")))
        return self.rng.choice(kinds)

    def kind(self):
        inner = self.element()
        vector = lambda: f"vector<{inner.type}>(initializer_list<{inner.type}>{{{self.some(inner)}}})"  # noqa: E731
        pair = lambda: f"{{{inner.make()}, {inner.make()}}}"  # noqa: E731
        kinds = [
            inner,
            inner,
            Kind(f"vector<{inner.type}>", vector),
            Kind(f"span<{inner.type}>", lambda: f"lasting({vector()})"),
            Kind(f"array<{inner.type}, 2>", lambda: f"array<{inner.type}, 2>{{{pair()}}}"),
        ]
        for owner in ("unique", "shared"):
            made = lambda owner=owner: f"make_{owner}<{inner.type}>({inner.make()})"  # noqa: E731
            kinds.append(Kind(f"{owner}_ptr<{inner.type}>", self.either(made, made, lambda: "nullptr")))
        return self.rng.choice(kinds)

    def function(self, name):
        kinds, result = [self.kind() for _ in range(self.rng.randint(1, 3))], self.kind()
        parameters = ", ".join(f"{self.rng.choice(['{}', 'const {} &']).format(kind.type)} p{i}"
                               for i, kind in enumerate(kinds))
        told = "".join(f'tell("{name} p{i}", p{i});' for i in range(len(kinds)))
        return f"""
__attribute__((noinline)) {result.type} {name}({parameters})
{{ {told} {result.type} result = {result.make()}; tell("{name} retval", result); return result; }}
void call_{name}() {{ auto *volatile call = {name}; call({", ".join(kind.make() for kind in kinds)}); }}"""


class Rust(Generator):
    CALL, MAIN = "call_f{}();", "\nfn main() { @ }\n"
    PRELUDE = r"""
#![allow(warnings)]
use std::{rc::Rc, sync::Arc};
enum Message { Quit, Move { x: i32, y: i64 }, Write(String), Pair(u8, i16) }
trait Show { fn show(&self) -> String; }
impl Show for i16 { fn show(&self) -> String { self.to_string() } }
impl Show for i64 { fn show(&self) -> String { self.to_string() } }
impl Show for str { fn show(&self) -> String { format!("{:?}", self) } }
impl Show for String { fn show(&self) -> String { format!("{:?}", self) } }
impl<T: Show> Show for [T] {
    fn show(&self) -> String { format!("[{}]", self.iter().map(T::show).collect::<Vec<_>>().join(",")) }
}
impl<T: Show> Show for Vec<T> { fn show(&self) -> String { self[..].show() } }
impl<T: Show + ?Sized> Show for &T { fn show(&self) -> String { (**self).show() } }
impl<T: Show> Show for Box<T> { fn show(&self) -> String { (**self).show() } }
impl<T: Show> Show for Rc<T> { fn show(&self) -> String { (**self).show() } }
impl<T: Show> Show for Arc<T> { fn show(&self) -> String { (**self).show() } }
fn variant(name: &str, fields: String) -> String { format!("{{{:?}:{}}}", name, fields) }
impl<T: Show> Show for Option<T> {
    fn show(&self) -> String { self.as_ref().map_or("None".show(), |v| variant("Some", v.show())) }
}
impl<T: Show, E: Show> Show for Result<T, E> {
    fn show(&self) -> String { match self { Ok(v) => variant("Ok", v.show()), Err(e) => variant("Err", e.show()) } }
}
impl Show for Message {
    fn show(&self) -> String {
        match self {
            Message::Quit => "Quit".show(),
            Message::Move { x, y } => variant("Move", format!("{{\"x\":{},\"y\":{}}}", x, y)),
            Message::Write(text) => variant("Write", text.show()),
            Message::Pair(a, b) => variant("Pair", format!("[{},{}]", a, b)),
        }
    }
}
fn hidden<T>(value: T) -> T { let copy = unsafe { std::ptr::read_volatile(&value) }; std::mem::forget(value); copy }
"""

    def element(self, depth=0):
        string = Kind("String", lambda: f"String::from({self.text()})")
        message = self.either(lambda: "Message::Quit", lambda: f"Message::Move {{ x: {self.number()}, y: 5 }}",
                              lambda: f"Message::Write({string.make()})", lambda: f"Message::Pair(7, {self.number()})")
        kinds = [Kind("i16", self.number), Kind("i64", self.number), string, Kind("&'static str", self.text),
                 Kind("Message", message)]
        if depth < 1:
            inner = self.element(depth + 1)
            kinds += [
                Kind(f"Vec<{inner.type}>", lambda: f"vec![{self.some(inner, 2)}]"),
                Kind(f"Option<{inner.type}>", self.either(lambda: "None", lambda: f"Some({inner.make()})")),
                Kind(f"Result<{inner.type}, String>",
                     self.either(lambda: f"Ok({inner.make()})", lambda: f"Err({string.make()})")),
            ]
        return self.rng.choice(kinds)

    def kind(self):
        inner = self.element()
        kinds = [inner, inner, inner, Kind(f"Vec<{inner.type}>", lambda: f"vec![{self.some(inner, 3)}]"),
                 Kind(f"&'static [{inner.type}]", lambda: f"&*Vec::leak(vec![{self.some(inner, 3)}])"),
                 Kind(f"&'static {inner.type}", lambda: f"&*Box::leak(Box::new({inner.make()}))")]
        kinds += [Kind(f"{owner}<{inner.type}>", lambda owner=owner: f"{owner}::new({inner.make()})")
                  for owner in ("Box", "Rc", "Arc")]
        return self.rng.choice(kinds)

    def function(self, name):
        kinds, result = [self.kind() for _ in range(self.rng.randint(1, 3))], self.kind()
        parameters = ", ".join(f"p{i}: {kind.type}" for i, kind in enumerate(kinds))
        told = "".join(f'println!("{name} p{i} {{}}", p{i}.show());' for i in range(len(kinds)))
        return f"""
#[inline(never)] fn {name}({parameters}) -> {result.type} {{
    {told} let result: {result.type} = hidden({result.make()}); println!("{name} retval {{}}", result.show()); result
}}
fn call_{name}() {{ hidden({name}({", ".join(f"hidden({kind.make()})" for kind in kinds)})); }}"""


class Go(Generator):
    CALL, MAIN = "call_f{}();", "\nfunc main() { @ }\n"
    PRELUDE = r"""package main
import ("encoding/json"; "errors"; "fmt")
type Item struct { Id int; Name string }
type Code int
func (c Code) Error() string { return "code" }
var _ = errors.New
func tell(what string, value interface{}) { text, _ := json.Marshal(value); fmt.Println(what, string(text)) }
func tellHeld(what string, value interface{}) {
    problem, isError := value.(error)
    _, isCode := value.(Code)
    switch {
    case value == nil: tell(what, "0x0")
    case isError && !isCode: tell(what, problem.Error())
    default: tell(what, map[string]interface{}{fmt.Sprintf("%T", value): value})
    }
}
"""

    def element(self, depth=0):
        kinds = [Kind("int16", self.number), Kind("int", self.number), Kind("string", self.text),
                 Kind("Item", lambda: f"Item{{{self.number()}, {self.text()}}}")]
        return self.rng.choice(kinds + ([self.slice(depth + 1)] if depth < 1 else []))

    def slice(self, depth=0):
        inner = self.element(depth)
        return Kind(f"[]{inner.type}", lambda: f"[]{inner.type}{{{self.some(inner, 3 - depth)}}}")

    def kind(self):
        error = self.either(lambda: "nil", lambda: f"errors.New({self.text()})", lambda: f"Code({self.number()})",
                            lambda: f'fmt.Errorf("in %d: %w", {self.number()}, errors.New("deep"))')
        held = self.either(lambda: "nil", self.number, self.text)
        return self.rng.choice([self.element(), self.slice(), Kind("error", error), Kind("interface{}", held)])

    def function(self, name):
        kinds, results = ([self.kind() for _ in range(self.rng.randint(1, 3))] for _ in range(2))

        def told(kind, what, variable):
            return f'{"tellHeld" if kind.type in ("error", "interface{}") else "tell"}("{name} {what}", {variable});'

        body = "".join(told(kind, f"p{i}", f"p{i}") for i, kind in enumerate(kinds))
        for i, kind in enumerate(results):
            body += f"var r{i} {kind.type} = {kind.make()};" + told(kind, f"retval{i or ''}", f"r{i}")
        return f"""
//go:noinline
func {name}({", ".join(f"p{i} {kind.type}" for i, kind in enumerate(kinds))}) ({", ".join(r.type for r in results)}) {{
    {body} return {", ".join(f"r{i}" for i in range(len(results)))}
}}
func call_{name}() {{ {name}({", ".join(kind.make() for kind in kinds)}) }}"""
