"""`querybench doctor`."""

from argparse import ArgumentParser, Namespace


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("--device", help="cpu, cuda or cuda:N (default: cuda if the machine has an NVIDIA card)")
    parser.set_defaults(run=_doctor)


def _doctor(options: Namespace) -> None:
    from querybench.benchmark.doctor import check_machine

    check_machine(options.device)
