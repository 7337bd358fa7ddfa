"""The Lua that Redis runs for the store. Each script is atomic.

Under the store's prefix, each log but the feed is:

    journal:LOG             a stream that gives the order: each entry's ID is POSITION-0. Its one
                            field is empty, except where Segue 0.2 wrote the owner there
    journal:LOG:owners      a hash of each position's owner
    journal:LOG:of:OWNER    a sorted set of that owner's records, each as 16 digits of its position
                            and then its data, scored by position
    journal:LOG:state       a hash of `LogState`'s fields

Neither data nor owner is in the stream, as XDEL only marks an entry as deleted, and leaves its
bytes in Redis's memory and files. Nothing is erased from the feed, so it is just the stream `feed`,
which holds the data, and `feed:state`.
"""

# ARGV[1] is JSON, as `RedisStore._plan` writes it. The new values of the first KEYS follow, and
# then the data of the records. An empty value deletes. Unlike WATCH, this needs no connection held
# between calls. A full Redis refuses a script only at its first write, and only if that adds data.
WRITE_IF_UNCHANGED = """
local plan = cjson.decode(ARGV[1])
local claim = plan.prefix .. 'claim'
local is_mine = redis.call('SISMEMBER', claim, plan.token) == 1
local is_anothers = not is_mine and redis.call('EXISTS', claim) == 1

local function finish(written)
    if is_mine then redis.call('DEL', claim) end
    return written
end

for i, key in ipairs(KEYS) do
    if is_anothers and redis.call('SISMEMBER', claim, key) == 1 then return 0 end
    local digest = plan.digests[i]  -- Empty for a key that is written without being read.
    if digest ~= '' and digest ~= redis.sha1hex(redis.call('GET', key) or '') then
        return finish(0)
    end
end

for _, owner in ipairs(plan.erased_owners) do
    for _, log in ipairs(plan.owned_logs) do
        local records = redis.call('ZRANGE', log .. ':of:' .. owner, 0, -1)
        redis.call('DEL', log .. ':of:' .. owner)
        for _, record in ipairs(records) do
            redis.call('XDEL', log, record:sub(1, 16) .. '-0')
            redis.call('HDEL', log .. ':owners', record:sub(1, 16))
            redis.call('HINCRBY', log .. ':state', 'size', 16 - #record)
        end
    end
end

local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]
local argument = 1 + #plan.lifetimes
for _, append in ipairs(plan.appends) do
    local log = append.log
    local first = math.max(now, (redis.call('HGET', log .. ':state', 'last') or 0) + 1)
    local position, size = nil, 0
    for i, owner in ipairs(append.owners) do
        argument = argument + 1
        local data = ARGV[argument]
        position, size = string.format('%016.0f', first + i - 1), size + #data
        if append.is_feed then
            redis.call('XADD', log, position .. '-0', 'data', data)
        else
            redis.call('XADD', log, position .. '-0', 'owner', '')
            if owner ~= '' then redis.call('HSET', log .. ':owners', position, owner) end
            redis.call('ZADD', log .. ':of:' .. owner, position, position .. data)
        end
    end
    redis.call('HSETNX', log .. ':state', 'started', string.format('%.0f', first))
    redis.call('HSET', log .. ':state', 'last', position)
    redis.call('HINCRBY', log .. ':state', 'size', size)
end

for key, value in pairs(plan.cells) do
    if value == '' then
        redis.call('HDEL', plan.prefix .. 'cells', key)
    else
        redis.call('HSET', plan.prefix .. 'cells', key, value)
    end
end

for i, lifetime in ipairs(plan.lifetimes) do
    if ARGV[i + 1] == '' then
        redis.call('DEL', KEYS[i])
    elseif lifetime == '0' then
        redis.call('SET', KEYS[i], ARGV[i + 1])
    else
        redis.call('SET', KEYS[i], ARGV[i + 1], 'PX', lifetime)
    end
end
return finish(1)
"""

# KEYS[1] is the claim. ARGV is its lifetime, and then its token and the keys that it covers.
CLAIM = """
if redis.call('EXISTS', KEYS[1]) == 1 then return 0 end
for i = 2, #ARGV do redis.call('SADD', KEYS[1], ARGV[i]) end
redis.call('PEXPIRE', KEYS[1], ARGV[1])
return 1
"""

# KEYS[1] is the log. ARGV is the first position wanted, and how many entries.
READ_LOG = """
local records = {}
for _, entry in ipairs(redis.call('XRANGE', KEYS[1], ARGV[1], '+', 'COUNT', ARGV[2])) do
    local position = entry[1]:sub(1, -3)
    local owner = redis.call('HGET', KEYS[1] .. ':owners', position) or entry[2][2]
    local owned = KEYS[1] .. ':of:' .. owner
    records[#records + 1] = redis.call('ZRANGEBYSCORE', owned, position, position)[1]
end
return records
"""

# KEYS[1] is the log. ARGV[1] is the last position to delete.
TRIM = """
local entries = redis.call('XRANGE', KEYS[1], '-', ARGV[1])
for _, entry in ipairs(entries) do
    local position = entry[1]:sub(1, -3)
    local owner = redis.call('HGET', KEYS[1] .. ':owners', position) or entry[2][2]
    local record = redis.call('ZPOPMIN', KEYS[1] .. ':of:' .. owner)[1]
    redis.call('HDEL', KEYS[1] .. ':owners', position)
    redis.call('XDEL', KEYS[1], entry[1])
    if record then redis.call('HINCRBY', KEYS[1] .. ':state', 'size', 16 - #record) end
end
if #entries > 0 then redis.call('HSET', KEYS[1] .. ':state', 'trimmed', ARGV[1]) end
"""

# The same for the feed.
TRIM_FEED = """
local entries, size = redis.call('XRANGE', KEYS[1], '-', ARGV[1]), 0
if #entries == 0 then return end
for _, entry in ipairs(entries) do size = size + #entry[2][2] end
redis.call('XTRIM', KEYS[1], 'MINID', ARGV[1] .. '-1')
redis.call('HINCRBY', KEYS[1] .. ':state', 'size', -size)
redis.call('HSET', KEYS[1] .. ':state', 'trimmed', ARGV[1])
"""

# KEYS are ARGV[3] histories, and then keys that must not expire. ARGV[1] is a history's lifetime,
# or 0 for none. The histories that don't end with ARGV[2] are kept from expiring, and returned.
SWEEP = """
local marked = {}
for i, key in ipairs(KEYS) do
    local left = redis.call('PTTL', key)  -- -1 for no expiry, and -2 for no key.
    local is_history = i <= tonumber(ARGV[3]) and left ~= -2
    local is_marked = is_history and redis.call('GETRANGE', key, -#ARGV[2], -1) ~= ARGV[2]
    if is_marked then marked[#marked + 1] = key end
    if is_marked or not is_history or ARGV[1] == '0' then
        if left >= 0 then redis.call('PERSIST', key) end
    elseif left == -1 or left > tonumber(ARGV[1]) then
        redis.call('PEXPIRE', key, ARGV[1])
    end
end
return marked
"""
