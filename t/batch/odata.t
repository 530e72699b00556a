# What OData's clients send: paths on the host, absolute URLs, groups and references.

use lib 't/lib';
use Test::Fanout;
use Test::Fanout::Formats;

run_blocks;

__DATA__

=== with dialect=odata a url that starts with a slash is a path on the host, under BASE
--- config
    location /batch { fanout_batch http://$TEST_NGINX_BACKEND/service dialect=odata; }
    location /mixed { fanout_batch http://$TEST_NGINX_BACKEND/service; }
--- scenario
my %expected = (
    '/service/Customers'  => '/service/Customers',
    'Customers?$top=5%'   => '/service/Customers?$top=5%25',
    '/service?a'          => '/service?a',
    '$metadata'           => '/service/$metadata',
    map { $_ => 403 } qw(/Customers /services / /service/../admin /service/%2e%2e/admin //service/a),
);
is_deeply { map { $_->{id} => $_->{body}{target} // $_->{status} } batch([ map { item($_, $_) } keys %expected ])->@* }, \%expected;
is batch([ item(1, '/service/Customers') ], to => '/mixed')->[0]{body}{target}, '/service/service/Customers';



=== an absolute url on the gateway's own host goes to BASE, with the caller's credentials
--- config
    location /batch { fanout_batch http://$TEST_NGINX_BACKEND/service; }
    location /odata { fanout_batch http://$TEST_NGINX_BACKEND/service dialect=odata; }
--- scenario
my $run = sub ($to, @urls) {
    my $responses = batch [ map { item($_, $_) } @urls ], to => $to, headers => ['Authorization: caller'];
    return [ map { $_->{status} == 200 ? "$_->{body}{target} $_->{body}{headers}{authorization}" : $_->{status} } @$responses ];
};
is_deeply $run->('/batch', qw(http://localhost/service/A https://LOCALHOST/service/B http://localhost/admin
    http://localhost:81/service/A http://other/service/A http://localhost/service/../admin)),
    [ '/service/A caller', '/service/B caller', (403) x 4 ];
is_deeply $run->('/odata/$batch', qw(http://localhost/odata/A http://localhost/odata/../admin http://localhost/admin)),
    [ '/service/A caller', 403, 403 ], 'beside the batch';



=== an atomicityGroup of one runs, is repeated in its response, and can be depended on
--- backend
'/missing' => reply(404)
--- config
    location /batch { fanout_batch http://$TEST_NGINX_BACKEND; }
    location /lines { fanout_batch http://$TEST_NGINX_BACKEND; fanout_format ndjson; }
--- scenario
matches batch([
    item(1, '/second', atomicityGroup => 'g"1', dependsOn => ['g2']), item(2, '/first', atomicityGroup => 'g2'),
    item(3, '/missing', atomicityGroup => 'g3', dependsOn => [1]),    item(4, '/never', atomicityGroup => 'g4', dependsOn => ['g3']),
    item(5, '/never', dependsOn => ['g4']),
]), [
    { status => 200, atomicityGroup => 'g"1' }, { status => 200, atomicityGroup => 'g2' },
    { status => 404, atomicityGroup => 'g3' },  { status => 424, atomicityGroup => 'g4' },
    { status => 424, atomicityGroup => undef },
];
is_deeply [ map { $_->{path} } backend->requests->@* ], [qw(/first /second /missing)];
like post_batch([ item(1, '/', atomicityGroup => 'g') ], to => '/lines')->response->{body}, qr/^\{"id":"1","atomicityGroup":"g",/;



=== a reference stands for the Location of its item, wherever within bounds that leads
--- backend
'/service/New' => sub ($request) { reply(201, '', 'Location: ' . decode_json($request->{body})->[0]) }
--- config
    location /batch {
        fanout_batch http://$TEST_NGINX_BACKEND/service allow=http://127.0.0.2:$TEST_NGINX_BACKEND_PORT/files;
    }
    location /named { fanout_batch http://$TEST_NGINX_BACKEND/service; fanout_set_header Host api.example; }
--- scenario
my $follow = sub ($location, $url = '$1/Orders', $to = '/batch') {
    my $response = batch([ item(1, 'New', method => 'POST', body => [$location]), item(2, $url, dependsOn => [1]) ],
        to => $to, headers => ['Cookie: caller'])->[1];
    return $response->{status} if $response->{status} != 200;
    return join ' ', $response->{body}{target}, $response->{body}{headers}{cookie} // ();
};
is $follow->($_), "/service/C('a')/Orders caller", $_
    for map {"${_}C('a')"} '', './', '../service/', '/service/', 'http://$TEST_NGINX_BACKEND/service/', 'https://localhost/service/';
is $follow->('C(1)', '$1'),                  '/service/C(1) caller';
is $follow->('C(1)#top', '$1?$select=a b'),  '/service/C(1)?$select=a%20b caller';
is $follow->('https://api.example/service/C(1)', '$1', '/named'), '/service/C(1) caller';
is $follow->('http://127.0.0.2:$TEST_NGINX_BACKEND_PORT/files/1'), '/files/1/Orders', 'an allowed host gets no credentials';

my $before = backend->stats->{requests};
is $follow->(@$_), 403, "@$_" for ['/admin'], ['../admin'], ['C/../../admin'], [ 'C(1)', '$1/../../admin' ],
    ['http://127.0.0.3:$TEST_NGINX_BACKEND_PORT/service/C'], ['//127.0.0.3/service/C'];
is backend->stats->{requests} - $before, 6, 'only the first of each pair was sent';



=== references chain, follow a retry, stand for an ETag, and fail where there is nothing to stand for
--- backend
'/Customers'           => do { my $calls; sub ($) { $calls++ ? reply(201, '', 'Location: /Customers(1)') : reply(503, '', 'Location: /wrong') } },
'/Customers(1)/Orders' => reply(201, '', 'Location: Orders(2)', 'ETag: W/"7"')
--- config
    location /batch { fanout_batch http://$TEST_NGINX_BACKEND dialect=odata; fanout_retries 1; }
--- scenario
matches batch([
    item(c => 'Customers', method => 'PUT', atomicityGroup => 'g'),
    item(o => '$c/Orders', method => 'POST', dependsOn => ['g']),
    item(p => '$o', method => 'PATCH', dependsOn => ['o'], headers => { 'if-match' => '$o' }),
    item(1, '$p/Lines', dependsOn => ['p']),
    item(2, 'Other', dependsOn => ['c'], headers => { 'If-Match' => '$c' }),
]), [
    { status => 201 }, { status => 201 },
    { body   => { target => '/Customers(1)/Orders(2)', headers => { 'if-match' => 'W/"7"' } } },
    map { +{ status => 424, body => { error => { code => 'dependency', message => qr/no $_/ } } } } qw(Location ETag),
];



=== with dialect=odata every header is one string, and bodies are as without a dialect
--- backend
'/text'  => reply(200, 'hello', 'Content-Type: text/plain', 'Set-Cookie: a=1', 'Set-Cookie: b=2'),
'/photo' => reply(200, "\xfb\xff", 'Content-Type: image/png')
--- config
    location /batch { fanout_batch http://$TEST_NGINX_BACKEND dialect=odata; }
--- scenario
matches batch([ map { item($_, $_) } qw(text photo) ]),
    [ { body => 'hello', headers => { 'set-cookie' => 'a=1, b=2' } }, { body => '-_8=' } ];
