"""What to tell a user whose DataLoader worker has died."""

import multiprocessing


def explain_loss(exit_codes: list[int | None], start_method: str | None) -> str:
    # A signal gives a code below 0. An error in the script that a spawned worker imports gives 1.
    if 1 in exit_codes and (start_method or multiprocessing.get_start_method()) != "fork":
        return (
            "A DataLoader worker could not start. Each imports your script again, so put the script's work under "
            '`if __name__ == "__main__":`, or set loader.num_workers=0.'
        )
    return (
        "A DataLoader worker was killed, most often for lack of memory. Lower loader.num_workers, "
        "loader.prefetch_factor or data.short_side, and go on with resume."
    )
