"""A template can neither reach Python nor run or grow without bound."""

import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from woodstar import WoodstarError
from woodstar.runtime import chat_sandbox

ENDLESS = "{% set r = range(99999) %}{% for i in r %}{% for j in r %}{% endfor %}{% endfor %}"
TIME, MEMORY = "ran for more than 0.1 seconds", "needs more than 100 MB"


def render(source, **variables):
    return chat_sandbox.render(source, {"messages": [], "n": 10**10} | variables, "#", "tiny", date_percent=None)


def idle_process():
    idle = chat_sandbox._idle(os.getpid())
    idle.put(process := idle.get_nowait())
    return process


def test_a_users_file_that_is_named_like_a_module_is_not_imported(tmp_path, monkeypatch):
    for name in "resource", "json", "random":
        (tmp_path / f"{name}.py").write_text("raise SystemExit(1)")
    monkeypatch.syspath_prepend(tmp_path)
    chat_sandbox._stop_idle()
    assert render("{{ 1 + 1 }}") == "2"


@pytest.fixture(scope="module", autouse=True)
def small_limits():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(chat_sandbox, "MAX_MEMORY_BYTES", 100_000_000)
        chat_sandbox._stop_idle()
        yield
        chat_sandbox._stop_idle()


def doubling(start, step):
    return f"{{% set s = namespace(a={start}) %}}{{% for i in range(99) %}}{{% set s.a = {step} %}}{{% endfor %}}"


@pytest.mark.parametrize(
    "source",
    [
        "{{ messages.__class__.__mro__ }}",
        "{{ (messages | attr('__class__')).mro() }}",
        "{{ raise_exception.__globals__.sys }}",
        "{{ strftime_now.func.__globals__.sys }}",
        "{{ cycler.__init__.__globals__ }}",
        "{{ self._TemplateReference__context.environment }}",
        "{{ '{0.__class__.__name__}'.format(messages) }}",
        "{{ ('{0.__class__.__name__}' | attr('format'))(messages) }}",
        "{{ (messages | map('trim')).gi_frame.f_globals }}",
        "{{ [messages] | map(attribute='__class__.__name__') | list }}",
        "{{ messages.append(1) }}",
        "{% include 'other' %}",
        "{% import 'os' as os %}",
        "{% extends 'other' %}",
    ],
)
def test_python_and_files_are_out_of_reach(source):
    with pytest.raises(WoodstarError, match=r"unsafe|no loader"):
        render(source)


@pytest.mark.parametrize(
    "source",
    [
        "{{ 'a' * n }}",
        "{{ [0] * n }}",
        "{{ 'a' | center(10000000000) }}",  # which Jinja tries while compiling
        "{{ 'a'.ljust(n) }}",
        "{{ 'a\nb' | indent(n) }}",
        "{{ '%2000000000d' % 1 }}",
        "{{ '%*d' | format(2000000000, 1) }}",
        "{{ '{:{}}'.format(1, n) }}",
        "{{ '\t'.expandtabs(2000000000) }}",
        "{{ (1).to_bytes(n, 'big') }}",
        "{{ [1] | batch(n, 0) | list }}",
        "{{ [[1]] | tojson(indent=n) }}",
        "{{ ('a' * 100000) | replace('a', 'b' * 100000) }}",
        "{{ range(99999) | join('a' * 100000) }}",
        "{{ ['a' * 1000000] * 10000 }}",
        "{% set text %}{% for i in range(99999) %}{{ 'a' * 100000 ~ i }}{% endfor %}{% endset %}",
        doubling("'a'", "s.a ~ s.a"),
        doubling("[0]", "s.a + s.a"),
    ],
)
def test_memory_is_bounded(source):
    with pytest.raises(WoodstarError, match=MEMORY):
        render(source)
    assert render("{{ n }}") == "10000000000"


@pytest.mark.parametrize(
    "source",
    [
        ENDLESS,
        "{{ 9 ** (9 ** 8) }}",  # in one call of C
        *(
            pytest.param(source, marks=pytest.mark.slow)
            for source in (
                "{% macro f(k) %}{% if k %}{% set a, b = f(k - 1), f(k - 1) %}{% endif %}{% endmacro %}{{ f(99) }}",
                "{{ [1] | slice(n) | select | list | length }}",
                "{{ 1 | round(-1000000000) }}",
                doubling("3", "s.a * s.a"),
                doubling("(0,)", "(s.a, s.a)") + "{{ {s.a: 1} | length }}",
                "{{ n }}" * 100_000,
            )
        ),
    ],
    ids=lambda source: source[:30],
)
def test_time_is_bounded(source, monkeypatch):
    monkeypatch.setattr(chat_sandbox, "MAX_SECONDS", 0.1)
    with pytest.raises(WoodstarError, match=TIME):
        render(source)


@pytest.mark.parametrize(
    "source",
    [
        "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}",
        "{{ " + "(" * 5000 + "1" + ")" * 5000 + " }}",
        "{% if n %}" * 150 + "{% endif %}" * 150,
        "{% for i in [1] %}" * 30 + "{% endfor %}" * 30,
    ],
    ids=range(4),
)
def test_nesting_is_bounded(source):
    with pytest.raises(WoodstarError, match="too deep"):
        render(source)


def test_the_text_may_grow_with_the_input_but_no_further():
    assert len(render("{{ text * 3 }}", text="a" * 10**6)) == 3 * 10**6
    with pytest.raises(WoodstarError, match=r"wrote more than 1,0\d\d,\d\d\d characters"):
        render("{% for i in range(99999) %}{{ 'a' * 99 }}{% endfor %}")
    with pytest.raises(WoodstarError, match="the limit is 32,000,000"):
        render("", text="a" * 32_000_000)


def test_a_file_that_nests_too_deep_is_refused_when_it_is_named():
    with pytest.raises(WoodstarError, match=r"t\.jinja nests"):
        chat_sandbox.require_valid("{{ " + "[" * 5000, "t.jinja")


def test_threads_get_their_own_texts():
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(lambda n: render("{{ n }}", n=n), range(100))) == list(map(str, range(100)))


def test_a_process_that_was_killed_is_replaced():
    chat_sandbox.start()
    (process := idle_process()).kill()
    process.wait()
    assert render("{{ n }}", n=1) == "1"


def test_ctrl_c_leaves_no_answer_behind_for_the_next_caller(monkeypatch):
    monkeypatch.setattr(chat_sandbox, "BASE_SECONDS", 10)
    render("")
    process = idle_process()
    threading.Timer(0.1, signal.pthread_kill, [threading.get_ident(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        render(ENDLESS)
    assert (process.returncode, render("{{ n }}", n=1)) == (-signal.SIGKILL, "1")


def test_a_forked_child_has_a_process_of_its_own():
    render("")
    parents = idle_process()
    if not (child := os.fork()):
        try:
            os._exit(not (render("{{ n }}", n=1) == "1" and idle_process() is not parents))
        finally:
            os._exit(1)
    assert (os.waitpid(child, 0)[1], render("{{ n }}", n=2), idle_process()) == (0, "2", parents)
