"""The code book of the diabetes task: variables and prices by Kachuee et al. (ICLR 2019), and their files."""

from dataclasses import dataclass

RESPONDENT, CYCLE = "SEQN", "SDDSRVYR"
GLUCOSE = "LBXGLU"
"""Fasting glucose in mg/dL, from which the label is made."""
CYCLES = range(1, 10)
"""Two years each, from 1999-2000 to 2015-2016."""
DEMOGRAPHICS, QUESTION, EXAMINATION, LABORATORY = 2, 4, 5, 9
"""Prices, by how much trouble an answer is."""


@dataclass(frozen=True)
class Variable:
    name: str
    price: int
    files: dict[int, str]
    """The CDC's file for each cycle that has the variable."""
    cutoff: int | None = None
    """Higher values are read as gaps. Most are codes for "refused" and "don't know"."""
    levels: tuple[int, ...] = ()
    """The codes of a category."""


def first_year(cycle: int) -> int:
    return 1997 + 2 * cycle


def _files(stem: str, first: int = 1, last: int = 9) -> dict[int, str]:
    """DEMO, DEMO_B, DEMO_C..."""
    return {n: stem if n == 1 else f"{stem}_{'ABCDEFGHI'[n - 1]}" for n in range(first, last + 1)}


def _laboratory(number: str, later: str) -> dict[int, str]:
    """Laboratory files had numbers until 2004."""
    return _files(f"LAB{number}", last=1) | _files(f"L{number}", 2, 3) | _files(later, first=4)


VARIABLES = (
    Variable("RIAGENDR", DEMOGRAPHICS, _files("DEMO")),
    Variable("RIDAGEYR", DEMOGRAPHICS, _files("DEMO")),
    Variable("RIDRETH3", DEMOGRAPHICS, _files("DEMO", first=7), levels=(1, 2, 3, 4, 6, 7)),
    Variable("RIDRETH1", DEMOGRAPHICS, _files("DEMO"), levels=(1, 2, 3, 4, 5)),
    Variable("INDHHINC", QUESTION, _files("DEMO", last=4), cutoff=11),
    Variable("DMDEDUC2", DEMOGRAPHICS, _files("DEMO"), cutoff=5),
    *(Variable(f"BPX{kind}{n}", EXAMINATION, _files("BPX")) for n in (1, 2, 3, 4) for kind in ("SY", "DI")),
    *(Variable(f"BMX{size}", EXAMINATION, _files("BMX")) for size in ("BMI", "WAIST", "HT", "LEG", "WT")),
    Variable("LBXTC", LABORATORY, _laboratory("13", "TCHOL")),
    Variable("LBXTR", LABORATORY, _laboratory("13AM", "TRIGLY")),
    Variable("LBXFB", LABORATORY, {1: "LAB11", 2: "L11_B"}),
    Variable("LBDLDL", LABORATORY, _laboratory("13AM", "TRIGLY")),
    Variable("ALQ101", QUESTION, _files("ALQ", first=3), cutoff=2),
    Variable("ALQ120Q", QUESTION, _files("ALQ"), cutoff=365),
    Variable("PAQ605", QUESTION, _files("PAQ", first=5), cutoff=2),
    Variable("PAQ620", QUESTION, _files("PAQ", first=5), cutoff=2),
    Variable("PAQ180", QUESTION, _files("PAQ", last=4), cutoff=4),
    Variable("SLD010H", QUESTION, _files("SLQ", 4, 8), cutoff=12),
    Variable("SMQ020", QUESTION, _files("SMQ"), levels=(1, 2, 7, 9)),
    Variable("SMD030", QUESTION, _files("SMQ"), cutoff=72),
    Variable("MCQ250A", QUESTION, _files("MCQ", last=3), cutoff=2),
    Variable("BPQ020", QUESTION, _files("BPQ"), cutoff=2),
)
"""In the authors' order."""
NAMES = tuple(variable.name for variable in VARIABLES)


def files_of(cycle: int) -> dict[str, list[str]]:
    """The variables to take from each file. The first file has everyone who took part."""
    taken: dict[str, list[str]] = {}
    for variable in VARIABLES:
        if cycle in variable.files:
            taken.setdefault(variable.files[cycle], []).append(variable.name)
    return taken | {_laboratory("10AM", "GLU")[cycle]: [GLUCOSE]}


def xpt_path(stem: str) -> str:
    """Under the data folder."""
    return f"nhanes/xpt/{stem}.xpt"
