"""The built-ins that are written in the kernel language.

Parsing a module is part of a cold compile, so each is small and is imported when one of its names
is first used. They reach each other as `kp.NAME`, so that one does not import the next.

Each public function of a public module is one. After adding one, run `make stubs`.
"""

# For the kernels that kernpkg launches for itself, which are not the ones that a user is debugging.
INTERNAL = dict.fromkeys(("trace_assignments", "trace_assignment_values", "edit_code"), False)
