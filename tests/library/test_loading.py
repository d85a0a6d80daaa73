import importlib

import pytest

import kernpkg as kp
from kernpkg.lib._index import MODULES

pytestmark = pytest.mark.front_end


def test_a_module_is_imported_when_one_of_its_names_is_used(run_script):
    done = run_script("""
        import sys
        import kernpkg as kp

        def loaded():
            return sorted(name for name in sys.modules if name.startswith("kernpkg.lib."))

        assert "svd3" in dir(kp) and loaded() == ["kernpkg.lib._index"]
        before = set(sys.modules)
        from kernpkg import randf
        print(*set(sys.modules) - before)
    """)
    assert done.stdout == "kernpkg.lib.streams\n"


@pytest.mark.parametrize("module", sorted(set(MODULES.values())))
def test_the_table_lists_what_each_module_defines(module):
    members = vars(importlib.import_module(module))
    sources = {name: x.func for name, x in members.items() if isinstance(x, kp.Function)}
    sources |= {name: x for name, x in members.items() if kp.types.type_is_struct(x)}
    public = {name for name, x in sources.items() if x.__module__ == module and name[0] != "_"}
    assert public == {name for name in MODULES if MODULES[name] == module}
    assert all(getattr(kp, name) is members[name] for name in public)


def test_a_misspelt_name_gets_a_suggestion():
    @kp.kernel
    def misspelt():
        kp.quat_identiti()

    with pytest.raises(kp.CompileAttributeError, match="quat_identity"):
        kp.launch(misspelt, dim=1)


def test_kernels_need_no_prefix():
    @kp.kernel
    def bare(out: kp.array[kp.quat]):
        out[0] = quat_identity()  # noqa: F821

    out = kp.zeros(1, dtype=kp.quat)
    kp.launch(bare, dim=1, inputs=[out])
    assert out.numpy().tolist() == [[0, 0, 0, 1]]


def test_float_types_do_not_mix():
    @kp.kernel
    def mixed(q: kp.quatf, v: kp.vec3d):
        kp.quat_rotate(q, v)

    with pytest.raises(kp.CompileError, match="(?s)quat_rotate.*vec3d"):
        kp.launch(mixed, dim=1, inputs=[kp.quatf(), kp.vec3d()])
