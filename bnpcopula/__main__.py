from bnpcopula.cli import main

if __name__ == "__main__":  # a batch's workers import this module too
    raise SystemExit(main())
