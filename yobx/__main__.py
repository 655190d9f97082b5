"""Runs the `yobx` command."""

from yobx._startup import run_command


def main() -> None:
    run_command("yobx.cli")


if __name__ == "__main__":
    main()
