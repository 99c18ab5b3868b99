"""Copies the shipped configs into the wheel. Everything else is in pyproject.toml."""

from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py


class BuildWithConfigs(build_py):
    def run(self) -> None:
        super().run()
        self.copy_tree("yaml", str(Path(self.build_lib) / "dopplus" / "yaml"))


setup(cmdclass={"build_py": BuildWithConfigs})
