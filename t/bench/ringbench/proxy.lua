-- memcached's proxy as a replicating peer. Its argument is the backends' ports, joined by "+".

function mcp_config_pools()
    local backends, singles = {}, {}
    for port in string.gmatch(mcp.start_arg, "%d+") do
        local backend = mcp.backend(port, "127.0.0.1", tonumber(port))
        table.insert(backends, backend)
        table.insert(singles, mcp.pool({backend}))
    end
    return {any = mcp.pool(backends), singles = singles}
end

local function reader(pool)
    local read = mcp.funcgen_new()
    local handle = read:new_handle(pool)
    read:ready({f = function(context)
        return function(request)
            return context:enqueue_and_wait(request, handle)
        end
    end})
    return read
end

function mcp_config_routes(pools)
    mcp.attach(mcp.CMD_GET, reader(pools.any))
    -- A write is answered by the first backend, so a CAS token must come from there.
    mcp.attach(mcp.CMD_GETS, reader(pools.singles[1]))

    local write, copies = mcp.funcgen_new(), {}
    for _, pool in ipairs(pools.singles) do
        table.insert(copies, write:new_handle(pool))
    end
    write:ready({f = function(context)
        return function(request)
            context:enqueue(request, copies)
            context:wait_cond(#copies, mcp.WAIT_ANY)
            return context:res_any(copies[1])
        end
    end})
    for _, command in ipairs({mcp.CMD_SET, mcp.CMD_ADD, mcp.CMD_CAS, mcp.CMD_PREPEND, mcp.CMD_INCR,
                              mcp.CMD_DELETE}) do
        mcp.attach(command, write)
    end
end
