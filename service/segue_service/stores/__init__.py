"""What outlives a restart: histories, erasures, items' edits, slots, the journal and the feed."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import platformdirs

from segue_service.settings import ServeSettings, StoreSettings
from segue_service.stores.default_folder import default_state_dir
from segue_service.stores.erasure_key import SECRET_FILE, Sealer, SharedSecrets
from segue_service.stores.sqlite import SqliteStore
from segue_service.stores.store import Store


def open_store(settings: StoreSettings) -> Store:
    secrets = settings.erasure_key.get_secret_value().split(",") if settings.erasure_key else []
    if settings.redis_url:
        from segue_service.stores.redis import RedisStore

        keys = (
            (*settings.api_key, *settings.admin_key) if isinstance(settings, ServeSettings) else ()
        )
        shared = SharedSecrets(settings.bundle, [key.get_secret_value() for key in keys])
        sealer = Sealer(secrets, platformdirs.user_data_path("segue") / SECRET_FILE, shared)
        return RedisStore(settings.redis_url.get_secret_value(), settings.redis_prefix, sealer)
    return SqliteStore(settings.state_dir or default_state_dir(settings.bundle), secrets)


@asynccontextmanager
async def opened_store(settings: StoreSettings) -> AsyncIterator[Store]:
    store = open_store(settings)
    try:
        yield store
    finally:
        await store.close()
