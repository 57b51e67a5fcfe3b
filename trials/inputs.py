"""Small inputs for real applications, written into a folder."""

import gzip
import re
import shutil
from pathlib import Path

from tests.support.jobs import execute
from tests.support.stacks import PROGRAMS

EXAMPLES = Path("/usr/share/doc")


def melt(folder):
    shutil.copy(PROGRAMS / "melt.lmp", folder)


def water(folder):
    (folder / "topol.top").write_text(
        '#include "oplsaa.ff/forcefield.itp"\n#include "oplsaa.ff/spce.itp"\n'
        "[ system ]\nwater\n[ molecules ]\n"
    )
    (folder / "grompp.mdp").write_text(
        "nsteps = 700\ndt = 0.0005\ncoulombtype = PME\nrcoulomb = 0.9\nrvdw = 0.9\nnstlog = 500\n"
    )
    for line in ("solvate -cs spc216 -box 3.724 -o conf.gro -p topol.top", "grompp -maxwarn 1"):
        execute(["gmx", *line.split()], cwd=folder).check_returncode()


def hpcc(folder):
    text = (EXAMPLES / "hpcc/examples/_hpccinf.txt").read_text()
    (folder / "hpccinf.txt").write_text(re.sub(r"(?m)^\d+(?= +Ns$)", "400", text))


def silicon(folder):
    potential = EXAMPLES / "quantum-espresso/examples/EPW/sic/pp/Si.pz-vbc.UPF.gz"
    (folder / "Si.UPF").write_bytes(gzip.decompress(potential.read_bytes()))
    (folder / "si.in").write_text("""\
&control
  pseudo_dir = '.', outdir = 'out', disk_io = 'none'
/
&system
  ibrav = 2, celldm(1) = 10.2, nat = 2, ntyp = 1, ecutwfc = 25
/
&electrons
  conv_thr = 1e-9
/
ATOMIC_SPECIES
Si 28.086 Si.UPF
ATOMIC_POSITIONS alat
Si 0 0 0
Si 0.25 0.25 0.25
K_POINTS automatic
2 2 2 1 1 1
""")
