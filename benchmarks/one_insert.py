"""The least that a server which logs can do: ``python -m benchmarks.one_insert URL --port N``."""

import asyncio
import sys
from itertools import count

import sqlalchemy as sa
from fastapi import FastAPI

from pgm_bandits.service.databases.addresses import locate
from pgm_bandits.service.web import server
from pgm_bandits.service.web.guard import answer


def main(url: str, _: str, port: str) -> None:
    app, database = FastAPI(), locate(None, url)
    table = sa.Table("requests", sa.MetaData(), sa.Column("id", sa.Text, primary_key=True))
    with database.writing() as connection:
        table.create(connection)
    insert, ids = table.insert(), count()

    def write(row: dict[str, str]) -> dict[str, str]:
        with database.writing() as connection:
            connection.execute(insert, row)
        return row

    @app.post("/decisions")
    async def decide(body: dict):
        return answer(await asyncio.to_thread(write, {"id": f"{next(ids):016x}"}))

    app.get("/health")(lambda: {})
    server.run(app, "127.0.0.1", int(port))


if __name__ == "__main__":
    main(*sys.argv[1:])
