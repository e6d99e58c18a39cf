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

function mcp_config_routes(pools)
    local read = mcp.funcgen_new()
    local any = read:new_handle(pools.any)
    read:ready({f = function(context)
        return function(request)
            return context:enqueue_and_wait(request, any)
        end
    end})
    mcp.attach(mcp.CMD_GET, read)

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
    mcp.attach(mcp.CMD_SET, write)
end
