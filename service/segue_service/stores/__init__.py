"""What outlives a restart: users' histories, and which items are unavailable."""

from segue_service.settings import StoreSettings
from segue_service.stores.store import Store


def open_store(settings: StoreSettings) -> Store:
    if settings.redis_url:
        from segue_service.stores.redis import RedisStore

        return RedisStore(settings.redis_url.get_secret_value(), settings.redis_prefix)
    from segue_service.stores.sqlite import SqliteStore, default_state_dir

    return SqliteStore(settings.state_dir or default_state_dir(settings.bundle))
