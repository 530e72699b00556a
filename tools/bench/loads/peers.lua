-- The peers in Lua. They call the servers through the routes of conf/peers.conf, such as /small/7/.
--
-- They do less than the module, to their advantage: they time nothing, expect no failure, and paste
-- bodies in unchecked unless the work needs them parsed.

local cjson = require "cjson"
local ffi = require "ffi"

local peers = {}

-- Calling the servers

-- Asks each of the first servers for the same path, all at once.
function peers.each(count, route, path, options)
    local subrequests = {}
    for server = 1, count do
        subrequests[server] = { route .. server .. path, options }
    end
    return { ngx.location.capture_multi(subrequests) }
end

-- Asks the first server for each item of the query's list.
function peers.map(query)
    local subrequests = {}
    for id in ngx.var.arg_ids:gmatch("[^,]+") do
        subrequests[#subrequests + 1] = { "/small/1/item/" .. id .. query }
    end
    return { ngx.location.capture_multi(subrequests) }
end

-- Repeats the client's method and body.
function peers.repeated(count)
    ngx.req.read_body()
    return peers.each(count, "/small/", "/item", { method = ngx["HTTP_" .. ngx.req.get_method()] })
end

-- Fetches a page, and then the records that it links to.
function peers.chain(uri)
    local page = ngx.location.capture(uri)
    local links = cjson.decode(page.body).links
    local subrequests = { { "/small/2/item/" .. links.owner } }
    for i, id in ipairs(links.similar) do
        subrequests[i + 1] = { "/small/3/item/" .. id }
    end
    return { page, ngx.location.capture_multi(subrequests) }
end

-- What may be done to a body on its way into an answer

function peers.checked(body)
    cjson.decode(body)
    return body
end

peers.quoted = cjson.encode

function peers.one_line(body)
    return (ngx.re.gsub(body, "\n", "", "jo"))
end

ffi.cdef [[
    typedef struct {
        const char *next_in;  unsigned avail_in;  unsigned long total_in;
        char *next_out;       unsigned avail_out; unsigned long total_out;
        void *rest[8];
    } z_stream;

    int inflateInit2_(z_stream *stream, int window_bits, const char *version, int stream_size);
    int inflateReset(z_stream *stream);
    int inflate(z_stream *stream, int flush);
]]

local GZIP_WINDOW, Z_FINISH, Z_STREAM_END, MOST_INFLATED = 31, 4, 1, 2 ^ 20
local zlib, stream, inflated = ffi.load("libz.so.1"), ffi.new("z_stream"), ffi.new("char[?]", MOST_INFLATED)
assert(zlib.inflateInit2_(stream, GZIP_WINDOW, "1", ffi.sizeof(stream)) == 0)

-- One decoder and one buffer serve every body.
function peers.gunzipped(body)
    zlib.inflateReset(stream)
    stream.next_in, stream.avail_in = body, #body
    stream.next_out, stream.avail_out = inflated, MOST_INFLATED
    assert(zlib.inflate(stream, Z_FINISH) == Z_STREAM_END)
    return ffi.string(inflated, stream.total_out)
end

-- Answers

function peers.report(responses, convert, key)
    local parts, before_body = {}, key and ',"' .. key .. '":' or ',"body":'
    for i, response in ipairs(responses) do
        parts[3 * i - 2] = (i == 1 and '"s' or ',"s') .. i .. '":{"ok":true,"status":' .. response.status .. before_body
        parts[3 * i - 1] = convert and convert(response.body) or response.body
        parts[3 * i] = "}"
    end
    ngx.print('{"results":{', parts, '},"succeeded":', #responses, "}")
end

local function base64(body)
    return '"' .. ngx.encode_base64(body) .. '"'
end

function peers.binary_report(responses)
    peers.report(responses, base64, "body_base64")
end

function peers.bodies(responses)
    local parts = {}
    for i, response in ipairs(responses) do
        parts[2 * i - 1] = (i == 1 and '"s' or ',"s') .. i .. '":'
        parts[2 * i] = response.body
    end
    ngx.print("{", parts, "}")
end

local function send_line(server, uri, convert)
    local response = ngx.location.capture(uri)
    ngx.print('{"name":"s', server, '","ok":true,"status":', response.status, ',"body":',
        convert and convert(response.body) or response.body, "}\n")
    ngx.flush()
end

-- Sends each line as soon as its server has answered.
function peers.ndjson(count, route, path, convert)
    local threads = {}
    for server = 1, count do
        threads[server] = ngx.thread.spawn(send_line, server, route .. server .. path, convert)
    end
    for _, thread in ipairs(threads) do
        ngx.thread.wait(thread)
    end
    ngx.print('{"done":true,"succeeded":', count, "}\n")
end

local function merge(earlier, later)
    if type(earlier) ~= "table" or type(later) ~= "table" then
        return later
    end
    if later[1] ~= nil then
        local length = #earlier
        for i = 1, #later do
            earlier[length + i] = later[i]
        end
    else
        for key, value in pairs(later) do
            earlier[key] = merge(earlier[key], value)
        end
    end
    return earlier
end

function peers.merge(responses)
    local merged
    for _, response in ipairs(responses) do
        merged = merge(merged, cjson.decode(response.body))
    end
    ngx.print(cjson.encode(merged))
end

local HASH, NAME_OFFSET = ("#"):byte(), #"# HELP "

-- Expects each family to begin with its comments, and each sample to have labels.
function peers.prometheus(responses)
    local families, by_name = {}, {}
    for server, response in ipairs(responses) do
        local text, label = response.body, 'fanout_task="s' .. server .. '",'
        local start, family = 1, nil
        while start <= #text do
            local finish = text:find("\n", start, true)
            if text:byte(start) ~= HASH then
                local brace = text:find("{", start, true)
                family[#family + 1] = text:sub(start, brace) .. label .. text:sub(brace + 1, finish)
            else
                local name = text:sub(start + NAME_OFFSET, text:find(" ", start + NAME_OFFSET, true))
                family = by_name[name]
                if not family then
                    family = { first_server = server }
                    by_name[name], families[#families + 1] = family, family
                end
                if family.first_server == server then
                    family[#family + 1] = text:sub(start, finish)
                end
            end
            start = finish + 1
        end
    end

    for i, family in ipairs(families) do
        families[i] = table.concat(family)
    end
    ngx.print(families)
end

function peers.batch()
    ngx.req.read_body()
    local items, subrequests, parts = cjson.decode(ngx.req.get_body_data()).requests, {}, {}
    for i, item in ipairs(items) do
        subrequests[i] = { "/small/1" .. item.url, { method = ngx["HTTP_" .. item.method] } }
    end
    for i, response in ipairs({ ngx.location.capture_multi(subrequests) }) do
        parts[i] = (i == 1 and '{"id":' or ',{"id":') .. cjson.encode(items[i].id) .. ',"status":' .. response.status
            .. ',"headers":' .. cjson.encode(response.header) .. ',"body":' .. response.body .. "}"
    end
    ngx.print('{"responses":[', parts, "]}")
end

local function ask_after(seconds, server)
    if seconds > 0 then
        ngx.sleep(seconds)
    end
    return ngx.location.capture("/small/" .. server .. "/item")
end

function peers.hedge()
    local spawn = ngx.thread.spawn
    local _, winner = ngx.thread.wait(spawn(ask_after, 0, 1), spawn(ask_after, 0.2, 2), spawn(ask_after, 0.4, 3))
    ngx.print(winner.body)
    -- This ends the threads that still sleep.
    ngx.exit(ngx.HTTP_OK)
end

local function equal(a, b)
    if type(a) ~= "table" or type(b) ~= "table" then
        return a == b
    end
    for key, value in pairs(a) do
        if not equal(value, b[key]) then
            return false
        end
    end
    for key in pairs(b) do
        if a[key] == nil then
            return false
        end
    end
    return true
end

-- Answers with the first body if all have the same value, or the same value in that field.
function peers.agree(responses, field)
    local first
    for _, response in ipairs(responses) do
        local value = cjson.decode(response.body)
        value = field and value[field] or value
        if first == nil then
            first = value
        elseif not equal(first, value) then
            return ngx.exit(ngx.HTTP_BAD_GATEWAY)
        end
    end
    ngx.print(responses[1].body)
end

-- Ends the answer before it calls the servers.
function peers.detach(count)
    ngx.req.read_body()
    ngx.status = ngx.HTTP_ACCEPTED
    ngx.print("{}")
    ngx.eof()
    peers.repeated(count)
end

return peers
