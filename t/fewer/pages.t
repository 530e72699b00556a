# next= and max_pages=.

use lib 't/lib';
use Test::Fanout;

use experimental 'signatures';

sub result ($request, @options) { fetch_json($request, @options)->{results}{a} }

sub page_of ($request) { ($request->{target} =~ /page=(\d+)/)[0] // 1 }

# A list of three pages, which names the next one in its body and in a header.
sub list ($request) {
    my $page = page_of($request);
    my $next = $page < 3 ? $page + 1 : undef;
    return reply_json({ items => [$page], next => $next }, 200, "ETag: \"$page\"", $next ? "Link: <?page=$next>; rel=next" : ());
}

sub pages (@numbers) { [ map { +{ items => [$_] } } @numbers ] }

run_blocks;

__DATA__

=== a cursor goes into the next request, encoded for its place, and the body is the array of the pages
--- backend
'/' => in_turn(reply_json('{"n": 1.50, "next": "a&b=/\"c"}'), reply_json('{"next": [7, "x"]}'), reply_json('{"next": ""}'))
--- config
    location / {
        fanout_task a http://$TEST_NGINX_BACKEND/?after=$fanout_page method=POST 'body={"after":$fanout_page}' next=.next;
        fanout_format bodies;
    }
--- request
GET /
--- response_body
{"a":[{"n": 1.50, "next": "a&b=/\"c"},{"next": [7, "x"]},{"next": ""}]}
--- received
{ target => '/?after=', body => '{"after":""}' },
{ target => '/?after=a%26b%3D%2F%22c', body => '{"after":"a&b=/\"c"}' },
{ target => '/?after=%5B7%2C%22x%22%5D', body => '{"after":[7,"x"]}' }



=== the program can count, read a header, and end with null or false
--- backend
'/' => \&::list, '/text' => in_turn(reply(200, 'one', 'X-Next: 2'), reply(200, "\xff", 'X-Next: 3'), reply(204))
--- config
    location /null  { fanout_task a http://$TEST_NGINX_BACKEND/?page=$fanout_page next=.next; }
    location /count { fanout_task a http://$TEST_NGINX_BACKEND/?page=$fanout_page 'next=$fanout_page | tonumber? // 1 | if . < 2 then . + 1 else false end'; }
    location /text  { fanout_task a http://$TEST_NGINX_BACKEND/text?page=$fanout_page 'next=$result.headers["x-next"][0]'; }
--- scenario
matches ::result('/null'),  { ok => true, status => 200, pages => 3, body => ::pages(1 .. 3) };
matches ::result('/count'), { pages => 2, body => ::pages(1, 2) };
matches ::result('/text'),  { status => 200, body => [ 'one', '/w==', undef ] };



=== links are followed on the same origin and under allow=, with the task's headers, and nowhere else
--- fleet: 2
--- backend
'/' => \&::list,
'/to' => sub ($request) { reply_json(1, 200, 'Link: <' . ($request->{target} =~ s/.*url=//r) . '>; rel="next"') },
'/bad' => reply_json(1, 200, 'Link: /2; rel=next')
--- config
    location /same  { fanout_task a http://$TEST_NGINX_BACKEND/ next=link "header=Authorization: secret"; }
    location /each  { fanout_each http://fleet/ next=link; }
    location /allow { fanout_task a http://$TEST_NGINX_BACKEND/to?$args next=link allow=http://$TEST_NGINX_FLEET_1/open/; }
    location /bad   { fanout_task a http://$TEST_NGINX_BACKEND/bad next=link; }
--- scenario
matches ::result('/same'), { body => ::pages(1 .. 3) };
matches backend->requests, [ map { +{ target => $_, headers => { authorization => 'secret' } } } qw(/ /?page=2 /?page=3) ];
matches fetch_json('/each'), { results => { map { $_ => { body => ::pages(1 .. 3) } } backend->fleet } };
is scalar(grep { $_->{server} eq '$TEST_NGINX_FLEET_1' } backend->requests->@*), 3;

matches ::result('/allow?url=http://$TEST_NGINX_FLEET_1/open/2'), { body => [ 1, { server => '$TEST_NGINX_FLEET_1', target => '/open/2' } ] };
my $before = backend->stats->{requests};
my @outside = qw(http://$TEST_NGINX_FLEET_1/closed //$TEST_NGINX_FLEET_2/open/2 http://$TEST_NGINX_FLEET_1/open/../closed);
matches ::result("/allow?url=$_"), { error => 'invalid', message => qr/forbidden/ }, $_ for @outside;
is backend->stats->{requests}, $before + @outside;
matches ::result('/bad'), { error => 'protocol', message => 'the Link header is malformed' };



=== pages are never cut short in silence
--- backend
'/' => \&::list,
'/circle' => sub ($request) { reply_json({ next => 3 - ::page_of($request) }) },
'/self'   => reply_json(1, 200, 'Link: </self>; rel=next'),
'/down'   => sub ($request) { ::page_of($request) == 2 ? reply(503, 'down') : ::list($request) },
'/hang'   => sub ($request) { ::page_of($request) == 2 ? hang : ::list($request) },
'/text'   => reply(200, 'text'),
'/ever'   => sub ($request) { reply_json({ next => ::page_of($request) + 1, pad => 'x' x 900 }) }
--- config
    location /cursor { fanout_task a http://$TEST_NGINX_BACKEND/$arg_p?page=$fanout_page next=.next; }
    location /link   { fanout_task a http://$TEST_NGINX_BACKEND/$arg_p next=link; }
    location /two    { fanout_task a http://$TEST_NGINX_BACKEND/ next=link max_pages=2; }
    location /three  { fanout_task a http://$TEST_NGINX_BACKEND/ next=link max_pages=3; }
    location /late   { fanout_task a http://$TEST_NGINX_BACKEND/hang next=link; fanout_timeout 200ms; }
    location /judged { fanout_task a http://$TEST_NGINX_BACKEND/ next=link 'success_if=.items != [2]'; }
    location /limits { fanout_task a http://$TEST_NGINX_BACKEND/ever?page=$fanout_page next=.next; fanout_max_body 1k; fanout_max_buffered 8k; }
--- scenario
matches ::result('/cursor?p=circle'), { error => 'protocol', message => 'page 3 repeats the cursor of an earlier one' };
matches ::result('/link?p=self'),     { error => 'protocol', message => qr/repeats the link/ };
matches ::result('/cursor?p=text'),   { error => 'protocol', message => 'the program of next= failed' };
matches ::result('/cursor?p=ever'),   { error => 'too_large', message => 'more pages than max_pages (100)' };
matches ::result('/link?p=down'),     { ok => false, status => 503, body => 'down' };
matches ::result('/two'),             { error => 'too_large' };
matches ::result('/three'),           { ok => true };
matches ::result('/late'),            { error => 'timeout' };
matches ::result('/judged'),          { rejected => true };
matches ::result('/limits'),          { error => 'too_large', message => qr/fanout_max_buffered/, attempts => 9 };



=== each page has its own retries and its own line in the log
--- backend
'/' => in_turn((reply(503), \&::list) x 3), '/twice' => in_turn(\&::list, reply(503))
--- config
    fanout_retries 1 backoff=1ms;
    location /        { fanout_task a http://$TEST_NGINX_BACKEND/ next=link; fanout_log $TEST_NGINX_SANDBOX/pages.log; }
    location /twice   { fanout_task a http://$TEST_NGINX_BACKEND/twice next=link; }
    location /metrics { fanout_metrics; }
--- scenario
matches ::result('/'), { body => ::pages(1 .. 3), pages => 3, attempts => 6 };
is_deeply [ read_file('$TEST_NGINX_SANDBOX/pages.log') =~ /"status":(\d+)/g ], [ (503, 200) x 3 ];
like fetch('/metrics')->{body}, qr{^fanout_retries_total\{location="/"\} 3$}m;
matches ::result('/twice'), { status => 503, attempts => 3 };



=== pages work in every format, before other tasks, in chunks, from the cache and on a timer
--- backend
'/' => \&::list, '/every' => \&::list
--- config
    location /chain {
        fanout_task a http://$TEST_NGINX_BACKEND/ next=link hidden;
        fanout_set  $ids a '[.[].items[]]';
        fanout_map  $ids http://$TEST_NGINX_BACKEND/item/$fanout_item after=a name=items;
        fanout_format jq '[.items[].target]';
    }
    location /raw    { fanout_task a http://$TEST_NGINX_BACKEND/ next=link; fanout_format raw; }
    location /merge  { fanout_map 1,2,3 http://$TEST_NGINX_BACKEND/?of=$fanout_item chunk=2 next=link; fanout_format merge; }
    location /ndjson { fanout_task a http://$TEST_NGINX_BACKEND/ next=link; fanout_format ndjson; }
    location /html   { fanout_task a http://$TEST_NGINX_BACKEND/ next=link; fanout_format html; }
    location /every  { fanout_task a http://$TEST_NGINX_BACKEND/every next=link cache=1h; fanout_every 1h; }
--- scenario
is_deeply fetch_json('/chain'), [ map {"/item/$_"} 1 .. 3 ];
my $raw = fetch '/raw';
matches $raw, { headers => { link => undef, etag => undef, 'content-length' => length $raw->{body}, 'content-type' => 'application/json' } };
matches fetch_json('/raw'), ::pages(1 .. 3);
matches fetch_json('/merge'), ::pages(1 .. 3, 1 .. 3);
like fetch('/ndjson')->{body}, qr/\A\{"name":"a","ok":true,[^\n]*"pages":3[^\n]*\n\{"done":true[^\n]*\n\z/;
is_deeply [ fetch('/html')->{body} =~ /<b class="succeeded">(page|200)/g ], [qw(page page 200)];
wait_until 'the timer has filled the cache', sub { backend->requests('/every')->@* == 3 && (::result('/every')->{cache} // '') eq 'hit' };
matches ::result('/every'), { body => ::pages(1 .. 3) };
is scalar backend->requests('/every')->@*, 3;



=== a private page makes the answer private, and each page of a write has its own Idempotency-Key
--- backend
'/' => in_turn(reply_json({ next => 2 }, 200, 'Cache-Control: private'), reply_json({ next => 3 }), reply_json({}))
--- config
    location / { fanout_task a http://$TEST_NGINX_BACKEND/?page=$fanout_page forward next=.next; }
--- scenario
matches fetch('POST /', headers => ['Idempotency-Key: k'], body => 'x'), { status => 200, headers => { 'cache-control' => 'private' } };
my %keys = map { $_->{headers}{'idempotency-key'} => 1 } backend->requests->@*;
is scalar keys %keys, 3;
