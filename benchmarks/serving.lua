-- For wrk: ask for decisions, and reward one in twenty with a click.
local headers = {["Content-Type"] = "application/json"}
local decision
local clicked, threads = {}, {}
decisions = 0

function setup(thread)
  table.insert(threads, thread)
end

function init()
  decision = wrk.format("POST", "/decisions", headers, '{"k": 1}')
end

function request()
  local id = table.remove(clicked)
  return id and wrk.format("POST", "/rewards", headers, '{"id": "' .. id .. '", "reward": 1}')
    or decision
end

function response(_, _, body)
  if body:find('"actions"') then
    decisions = decisions + 1
    if math.random() < 0.05 then
      table.insert(clicked, body:match('"id": ?"(.-)"'))
    end
  end
end

function done(summary, latency)
  local errors = summary.errors
  io.write(string.format(
    '{"requests": %d, "rate": %f, "p99": %f, "decisions": %d, "errors": %d}\n',
    summary.requests,
    1e6 * summary.requests / summary.duration,
    latency:percentile(99) / 1000,
    threads[1]:get("decisions"),
    errors.connect + errors.read + errors.write + errors.status + errors.timeout
  ))
end
