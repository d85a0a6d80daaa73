"""How options are set and checked. What each one does is in test_option_effects.py."""

import logging
import pydoc
import re
import sys
from pathlib import Path

import numpy as np
import pytest

import kernpkg as kp
from kernpkg import _options, _options_help
from kernpkg._foreign_options import DEPRECATED, NO_COUNTERPART

ROOT = Path(__file__).parent.parent


@pytest.fixture(autouse=True)
def warn_afresh(monkeypatch):
    monkeypatch.setattr(_options, "_warned", set())
    yield
    vars(kp.config).update(_options._inert)


def snapshot():
    return {name: getattr(kp.config, name) for name in dir(kp.config)}


def test_version_is_read_only():
    assert kp.config.version == kp.__version__
    with pytest.raises(AttributeError, match="read-only"):
        kp.config.version = "2"
    with pytest.raises(AttributeError, match="read-only; it follows `default_ip`"):
        kp.config.default_up = kp.uint64


def test_init_takes_keywords_a_dict_and_a_string():
    kp.init(max_unroll=3)
    kp.init({"fuse_fp": False}, mode="debug")
    kp.init("verify_fp, write_code=k.ll, cache_kernels = False, cpu_compiler_flags=,")
    config = kp.config
    assert (config.max_unroll, config.fuse_fp, config.mode) == (3, False, "debug")
    assert (config.verify_fp, config.write_code, config.cache_kernels) == (True, "k.ll", False)
    assert config.cpu_compiler_flags == ""


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("fuse_fp", "OFF", False),
        ("fuse_fp", "0", False),
        ("verify_fp", "yes", True),
        ("max_unroll", "1", 1),
        ("optimization_level", "None", None),
        ("check_out_of_bound", "Warn", "warn"),
        ("write_code", "1", True),
        ("write_code", "Out.ll", "Out.ll"),
        ("kernel_cache_dir", "1", "1"),
        ("log_level", "ERROR", 40),
        ("log_level", "15", 15),
    ],
)
def test_the_type_parses_text(name, text, value):
    kp.init(f"{name}={text}")
    assert repr(getattr(kp.config, name)) == repr(value)


def test_more_digits_than_python_reads_are_a_bad_value():
    with pytest.raises(kp.InvalidValueError, match="`max_unroll` takes an integer"):
        kp.init("max_unroll=" + "9" * 5000)


def test_values_are_stored_as_plain_types():
    kp.init(max_unroll=np.int64(2), verify_fp=np.True_, quiet=1, kernel_cache_dir=Path("a/b"))
    stored = kp.config.max_unroll, kp.config.verify_fp, kp.config.quiet, kp.config.kernel_cache_dir
    assert repr(stored) == "(2, True, True, 'a/b')"


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("mode", "debgu", 'takes "release" or "debug", not \'debgu\'; did you mean `debug`'),
        ("verify_fp", "false", "takes True or False"),
        ("verify_fp", 2, "takes True or False"),
        ("verify_fp", None, "takes True or False"),
        ("max_unroll", -1, "an integer from 0 up"),
        ("max_unroll", 2**31, "an integer"),
        ("max_unroll", True, "an integer"),
        ("max_unroll", 2.0, "an integer"),
        ("max_unroll", np.array(2.5), "an integer"),
        ("optimization_level", 4, "an integer from 0 to 3 or None"),
        ("cpu_simd_width", 3, "0, 1, 2, 4, 8, 16, 32 or 64"),
        ("log_level", "warn", "did you mean `warning`"),
        ("kernel_cache_dir", "", "a path or None"),
        ("default_fp", float, "takes float32 or float64"),
        ("default_ip", "int16", "takes int32 or int64"),
        ("write_code", "a\0b", "True, False or a path"),
        ("write_code", "\ud800", "True, False or a path"),
        ("cpu_compiler_flags", "\udc80", "surrogates"),
        ("cpu_compiler_flags", "-funroll-everything", "-funroll-everything"),
        ("enforce_array_accesses_within_bounds", "warn", 'True, False or "no_check"'),
    ],
)
def test_bad_value_names_the_allowed_ones_and_changes_nothing(name, value, message):
    before = snapshot()
    with pytest.raises(kp.InvalidValueError, match=f"option `{name}` .*{message}"):
        setattr(kp.config, name, value)
    with pytest.raises(ValueError):
        kp.init(print_launches=True, **{name: value})
    assert snapshot() == before


@pytest.mark.parametrize(
    ("typed", "meant"), [("num_threads=1", "cpu_max_num_threads"), ("cuda", "arch='cuda'")]
)
def test_a_likely_guess_is_told_what_it_meant(typed, meant):
    with pytest.raises(kp.OptionError, match=f"did you mean `{meant}`"):
        kp.init(typed)


def test_a_shortened_variable_is_not_ignored_in_silence(run_python):
    environment = {f"KERNPKG_{name}": "1" for name in ("PROFILER", "PATH", "VERSION", "CUDA")}
    assert run_python("-c", "import kernpkg", env=environment).stderr == (
        "kernpkg: warning: KERNPKG_PROFILER is ignored; did you mean KERNPKG_KERNEL_PROFILER?\n"
    )


def test_unknown_name_suggests_the_nearest():
    message = "unknown option `verfy_fp`; did you mean `verify_fp`"
    with pytest.raises(AttributeError, match=message):
        kp.config.verfy_fp = True
    with pytest.raises(ValueError, match=message):
        kp.init("verfy_fp")
    assert not hasattr(kp.config, "verfy_fp")


def test_option_with_no_counterpart_says_why():
    with pytest.raises(kp.OptionError, match="always short-circuit"):
        kp.init(short_circuit_operators=False)
    assert NO_COUNTERPART.keys().isdisjoint([*_options.options, *_options.aliases])


@pytest.mark.parametrize(
    ("alias", "given", "name", "value"),
    [
        ("offline_cache", False, "cache_kernels", False),
        ("offline_cache_file_path", "here", "kernel_cache_dir", "here"),
        ("allow_fp_reordering", True, "fast_math", True),
        ("verbose_kernel_launches", True, "print_launches", True),
        ("print_kernel_llvm_ir", "k.ll", "write_code", "k.ll"),
        ("debug", True, "mode", "debug"),
        ("enforce_array_accesses_within_bounds", False, "check_out_of_bound", "warn"),
        ("enforce_array_accesses_within_bounds", "no_check", "check_out_of_bound", False),
    ],
)
def test_alias_shares_storage(alias, given, name, value):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kp.config, alias, given)
        assert (getattr(kp.config, name), getattr(kp.config, alias)) == (value, given)
    assert getattr(kp.config, name) != value
    kp.init(f"{alias}={given}")
    assert getattr(kp.config, name) == value


def test_every_alias_is_the_same_option_in_each_of_its_scopes():
    for name, (option, alias) in _options.aliases.items():
        assert getattr(kp.config, name) == alias.from_option(getattr(kp.config, option.name))
        for scope in option.scopes.replace("G", ""):
            overrides = {option.name: "earlier"}
            _options.override(overrides, {name: None}, scope)
            assert overrides == {}


def test_two_names_for_one_option_are_a_type_error():
    with pytest.raises(TypeError, match="`mode` is given twice, as `mode` and `debug`"):
        kp.init(mode="debug", debug=True)
    with pytest.raises(TypeError, match="`verify_fp` is given twice$"):
        kp.init("verify_fp", verify_fp=False)
    assert kp.config.mode == "release"


def test_deprecated_name_works_and_warns(caplog):
    kp.config.write_cl = "k.ll"
    assert kp.config.write_code == kp.config.write_cl == "k.ll"
    assert caplog.messages == ["option `write_cl` is deprecated; use `write_code`"]


@pytest.mark.parametrize("name", ["use_precompiled_headers", "track_memory", *DEPRECATED])
def test_option_without_effect_is_accepted_with_one_warning(name, caplog):
    setattr(kp.config, name, True)
    kp.init(f"{name}=False")
    assert getattr(kp.config, name) is False
    assert len(caplog.messages) == 1
    assert re.match(f"option `{name}` .*has no effect", caplog.messages[0])


def test_narrowest_scope_wins():
    module, kernel = {}, {}
    kp.init(print_ir=True, cpu_simd_width=2, max_unroll=1)
    _options.override(module, "cpu_simd_width=4, max_unroll=5, optimization_level=1", "M")
    _options.override(kernel, {"cpu_simd_width": 8, "print_ir": False}, "K")
    values = _options.resolve(module, kernel)
    assert (values["cpu_simd_width"], values["max_unroll"], values["print_ir"]) == (8, 5, False)
    _options.override(module, {"max_unroll": None}, "M")
    assert _options.resolve(module, kernel)["max_unroll"] == 1


def test_option_outside_its_scope_is_refused():
    overrides = {}
    with pytest.raises(kp.OptionError, match="globally or for a module, but not for a kernel"):
        _options.override(overrides, "print_ir, fast_math", "K")
    with pytest.raises(TypeError, match="a dict or a string, not list"):
        _options.override(overrides, ["print_ir"], "K")
    assert overrides == {}


def test_environment_sets_options_and_code_beats_it(run_python):
    environment = {
        "KERNPKG_MAX_UNROLL": "4",
        "KERNPKG_DEBUG": "1",
        "KERNPKG_VERIFY_FP": "on",
        "KERNPKG_FUSE_FP": "",
        "KERNPKG_CPU_COMPILER_FLAGS": "",
        "KERNPKG_SOME_SCRIPTS_OWN": "x",
    }
    code = (
        "from kernpkg import config as c, init; c.verify_fp = False; init();"
        "print(c.max_unroll, c.mode, c.verify_fp, c.fuse_fp, repr(c.cpu_compiler_flags));"
        "print('from $KERNPKG_DEBUG;' in str(c))"
    )
    assert run_python("-c", code, env=environment).stdout == "4 debug False True ''\nTrue\n"


@pytest.mark.parametrize(
    ("variable", "message"),
    [("KERNPKG_MAX_UNROLL", "not 'many'"), ("KERNPKG_MAX_UNROL", "did you mean `max_unroll`")],
)
def test_bad_environment_variable_is_named(run_python, variable, message):
    done = run_python("-c", "import kernpkg", env={variable: "many"}, check=False)
    assert re.search(f"environment variable {variable}: .*{message}", done.stderr)
    assert "_options.py" not in done.stderr


def warn():
    kp.array(np.ones(1), dtype=float, copy=False)


def test_log_level_filters_what_reaches_logging(caplog):
    warn()
    assert [(each.name, each.levelno) for each in caplog.records] == [("kernpkg", logging.WARNING)]
    kp.config.log_level = kp.LOG_ERROR
    warn()
    kp.config.track_memory = True
    assert len(caplog.records) == 1


def test_warnings_show_without_logging_set_up(run_python):
    done = run_python("-c", "import kernpkg; kernpkg.config.track_memory = True")
    assert done.stderr == "kernpkg: warning: option `track_memory` has no effect in kernpkg\n"


def test_help_shows_every_option_with_its_docstring():
    shown = " ".join(pydoc.render_doc(kp.config).split())
    docstrings = _options_help.docstrings(kp.config)
    assert sorted(docstrings) == dir(kp.config)
    for name, text in docstrings.items():
        assert f"{name} = " in shown
        assert text in shown


def test_help_describes_defaults_that_depend_on_the_machine():
    assert "allow_terminal_colors = True in a terminal" in kp.config.__doc__
    assert "for CUDA only" in _options_help.describe_option(_options.options["block_dim"])


def test_override_puts_back_values_and_origins_even_after_an_error():
    kp.config.max_unroll = 5
    before = snapshot(), str(kp.config)
    with pytest.raises(KeyError), kp.config.override("debug, verify_fp", max_unroll=2):
        assert (kp.config.mode, kp.config.verify_fp, kp.config.max_unroll) == ("debug", True, 2)
        with kp.config.override(max_unroll=3, track_memory=True):
            assert kp.config.max_unroll == 3
        assert (kp.config.max_unroll, kp.config.track_memory) == (2, False)
        raise KeyError
    assert (snapshot(), str(kp.config)) == before
    assert kp.config.debug is False


def test_one_override_can_be_used_again_and_as_a_decorator():
    briefly, before = kp.config.override(max_unroll=2), kp.config.max_unroll
    with briefly:
        kp.config.max_unroll = 3
        with briefly:
            assert kp.config.max_unroll == 2
        assert kp.config.max_unroll == 3
    assert briefly(lambda: kp.config.max_unroll)() == 2
    assert kp.config.max_unroll == before


def test_override_reaches_the_extension_both_ways(caplog):
    with kp.config.override(log_level="error"):
        warn()
    warn()
    assert len(caplog.records) == 1


@pytest.mark.parametrize(
    ("options", "message"), [({"arch": "cpu"}, "read once"), ({"max_unroll": -1}, "from 0 up")]
)
def test_a_refused_override_changes_nothing(options, message):
    before = snapshot()
    with pytest.raises(kp.Error, match=message), kp.config.override(verify_fp=True, **options):
        pass
    assert snapshot() == before


def test_printing_shows_what_differs_and_where_it_was_set():
    kp.init(max_unroll=4, fuse_fp=True)
    here = f"{__file__}:{sys._getframe().f_lineno - 1}"
    assert f"  max_unroll = 4  # from {here}; by default 16" in str(kp.config).splitlines()
    assert "fuse_fp" not in str(kp.config)


def test_a_global_option_of_warps_is_still_accepted_elsewhere(caplog):
    _options.override({}, {"verbose_warnings": True}, "K")
    assert caplog.messages == [
        "option `verbose_warnings` has no effect for a kernel; set it globally"
    ]
    kp.config.verbose_warnings = None
    assert kp.config.verbose_warnings is False


def text_of(folder, pattern, but):
    return "".join(path.read_text() for path in (ROOT / folder).rglob(pattern) if path.name != but)


def test_every_option_has_a_docstring_a_test_and_a_reader():
    docstrings = _options_help.docstrings(kp.config)
    tests = text_of("tests", "test_*.py", but="test_config.py")
    sources = text_of("pyext", "*.c", but="") + text_of("python", "*.py", but="config.py")
    rows = text_of("pyext", "settings.*", but="") + text_of("csrc", "options.def", but="")
    read = re.findall(r'(?:\(reader, |option_is\(|\[)"(\w+)"|config\.(\w+)\b(?!`)', sources)
    readers = {name for pair in read for name in pair} | {*re.findall(r"\b[A-Z_]+\((\w+)", rows)}
    faults = []
    for name, option in _options.options.items():
        if not re.search(r"\. Cost: .+\.$", docstrings.get(name, "")):
            faults.append(f"`{name}` has no docstring that ends with its cost")
        if f"def test_{name}_" not in tests:
            faults.append(f"`{name}` has no test of its effect")
        if name not in readers and not (option.check and option.read == "initialisation"):
            faults.append(f"nothing reads `{name}`")
    assert faults == []
