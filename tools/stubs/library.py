"""The index of kernpkg.lib, by which the package imports a built-in's module on first use.

It is made from the text of the modules, since the package cannot be imported without it.
"""

import ast
from collections.abc import Iterator
from pathlib import Path

FOLDER = Path(__file__).parents[2] / "python" / "kernpkg" / "lib"

# The modules that have built-ins, in the manual's order, and their headings there.
GROUP_OF_MODULE = {
    "norms": "Vectors and matrices",
    "decompositions": "Decompositions",
    "quaternions": "Quaternions",
    "angles": "Quaternions",
    "transforms": "Transforms",
    "spatial": "Spatial vectors",
    "streams": "Random numbers",
    "samplers": "Random numbers",
    "hash_grids": "Geometry",
    "meshes": "Geometry",
    "mesh_points": "Geometry",
    "mesh_rays": "Geometry",
    "mesh_signs": "Geometry",
    "perlin": "Noise",
    "proximity": "Geometry",
    "trees": "Geometry",
}


def _public_names(path: Path) -> Iterator[str]:
    """Those of its functions and structs, and other names for them."""
    defined = set()
    for node in ast.parse(path.read_text()).body:
        match node:
            case ast.FunctionDef(name=name) | ast.ClassDef(name=name) if name[0] != "_":
                if name not in defined:
                    yield name
                defined.add(name)
            case ast.Assign(targets=targets, value=ast.Name(id=name)) if name in defined:
                yield from (each.id for each in targets if isinstance(each, ast.Name))


def index() -> str:
    names = {path.stem: list(_public_names(path)) for path in FOLDER.glob("[!_]*.py")}
    for module in names.keys() - GROUP_OF_MODULE.keys():
        if names[module]:
            raise ValueError(f"give lib/{module}.py a heading in GROUP_OF_MODULE, in {__file__}")
    rows = (f'"{name}": "kernpkg.lib.{each}",' for each in GROUP_OF_MODULE for name in names[each])
    return (
        f'"""The module of each public name in kernpkg.lib."""\n\nMODULES = {{{"".join(rows)}}}\n'
    )
