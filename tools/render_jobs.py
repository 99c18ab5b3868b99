"""Write `jobs/` again, after a change to the template, the sites or the paper's configs."""

from pathlib import Path

from dopplus.core.files import write_text
from dopplus.launch.scripts import shipped_scripts

if __name__ == "__main__":
    for name, script in shipped_scripts().items():
        write_text(Path(__file__).parents[1] / name, script)
