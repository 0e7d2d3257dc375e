"""`python -m archmodel` is `archmodel`."""

from archmodel.cli import main

if __name__ == "__main__":
    main(prog_name="archmodel")
