# What passes through the HTTP/1 codec as it was written.

use lib 't/lib';
use Test::Fanout;

run_blocks;

__DATA__

=== raw keeps the reason phrase, and the case and order of names
--- backend
'/' => raw("HTTP/1.1 299 Fine by me\r\nx-b: 1\r\nWWW-Authenticate: a\r\nX-B: 2\r\nContent-Length: 0\r\n\r\n")
--- config
    location / { fanout_task a http://$TEST_NGINX_BACKEND/; fanout_format raw; }
--- scenario
like qx(curl -si --noproxy '*' http://127.0.0.1:$TEST_NGINX_SERVER_PORT/),
    qr{^HTTP/1.1 299 Fine by me\r\n.*\nx-b: 1\r\nWWW-Authenticate: a\r\nX-B: 2\r\n}s;



=== a request keeps the case and order of forwarded and configured names
--- config
    location / {
        fanout_set_header x-API-key 1;
        fanout_task a http://$TEST_NGINX_BACKEND forward;
    }
--- scenario
fetch('/', headers => [ 'x-b: 1', 'SOAPAction: a', 'X-B: 2' ]);
matches backend->requests, [ { head => qr/\nx-b: 1\r\nSOAPAction: a\r\nX-B: 2\r\nx-API-key: 1\r\n/ } ];



=== a report has names in lower case, however they came
--- backend
'/' => reply(200, '', 'X-ID: 1', 'x-id: 2')
--- config
    location / { fanout_task a http://$TEST_NGINX_BACKEND/; fanout_report_headers X-Id; }
--- request
GET /
--- json
results => { a => { headers => exactly({ 'x-id' => [ 1, 2 ] }) } }
