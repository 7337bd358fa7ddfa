"""The least that FastAPI takes: an async route that does not read its body."""

from fastapi import FastAPI

app = FastAPI()


@app.post("/recommend")
async def recommend():
    return {}
