"""The `ebbtide` program."""

from ebbtide.tuning import restart_without_thread_cache


def main() -> None:
    # Before the imports, which would be made twice.
    restart_without_thread_cache()
    from ebbtide.cli import start

    start()


if __name__ == "__main__":
    main()
