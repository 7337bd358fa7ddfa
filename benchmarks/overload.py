"""Three times one worker's capacity, at a fixed arrival rate, and the recovery from it."""

import resource

import uvloop
from load import Callers, arguments, message, read_histories, serving


async def measure(url: str, requests: list[bytes], seconds: float, deadline_ms: float) -> None:
    callers = Callers(url)
    await callers.in_turn(requests, 1, callers=32)
    capacity = (await callers.in_turn(requests, seconds / 2, callers=32)).rate
    phases = [(capacity / 2, 3), (3 * capacity, seconds), (capacity / 2, 2), (capacity / 2, 3)]
    before, flood, _, after = await callers.at_rates(requests, phases)
    print(f"capacity: {capacity:,.0f} requests/s")
    print(f"at 3 times that, statuses: {flood.statuses}")
    print(f"  served ÷ capacity: {flood.rate / capacity:.2f}")
    print(f"  p99 ÷ deadline: {flood.milliseconds(99) / deadline_ms:.2f}")
    print(f"from 2 s after its end, at half of capacity, statuses: {after.statuses}")
    print(f"  p99: {after.milliseconds(99):.1f} ms, and {before.milliseconds(99):.1f} ms before it")


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--deadline-ms", type=float, default=250)
    parser.add_argument("--model")
    parser.add_argument("--mode")
    parser.add_argument("--k", type=int, default=10)
    args = parser.parse_args()
    # Every request in flight needs a connection, at each end.
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    fields = {"model": args.model, "mode": args.mode, "k": args.k}
    histories = read_histories(args.bundle, args.log).values()
    requests = [message("/recommend", {"history": history, **fields}) for history in histories]
    with serving(args.bundle, "--deadline-ms", args.deadline_ms) as server:
        uvloop.run(measure(server.url, requests, args.seconds, args.deadline_ms))


if __name__ == "__main__":
    main()
