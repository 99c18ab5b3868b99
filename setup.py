"""Copies the shipped configs and job scripts into the wheel. The rest is in pyproject.toml."""

from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py


class BuildWithConfigs(build_py):
    def run(self) -> None:
        super().run()
        for folder in ("yaml", "jobs"):
            self.copy_tree(folder, str(Path(self.build_lib) / "dopplus" / folder))


setup(cmdclass={"build_py": BuildWithConfigs})
