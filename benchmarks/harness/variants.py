"""`segue`, with a library's own way in place of one of Segue's. The first argument names which."""

import sys

import uvicorn

from segue_cli import main
from segue_service.process import worker

if __name__ == "__main__":
    if sys.argv.pop(1) == "h11":
        run = uvicorn.run
        uvicorn.run = lambda app, **options: run(app, **options | {"http": "h11"})
    else:
        worker._without_middleware = lambda app: app
    main()
