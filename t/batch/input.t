# The posted document: however it was saved, however wrong, however large.

use lib 't/lib';
use Compress::Zlib ();
use Test::Fanout;
use Test::Fanout::Formats;

run_blocks;

__DATA__

=== a byte-order mark, CRLF, indentation and escapes change nothing
--- config
    location /batch { fanout_batch http://$TEST_NGINX_BACKEND; }
--- scenario
my $text  = "Zo\x{eb} \x{6771}\x{4eac} \x{1f600}";
my $batch = { requests => [ item($text, "/?q=$text", method => 'POST', headers => { 'Content-Type' => 'text/plain' }, body => $text),
    item(2, '/', method => 'POST', body => { list => [ 1, 2 ] }, dependsOn => [$text]) ] };
my $clean  = encode_json $batch;
my $pretty = JSON::PP->new->utf8->pretty->encode($batch);
my %saved  = (
    'with a byte-order mark' => "\xef\xbb\xbf$clean",
    'indented'               => "\n$pretty\n",
    'by Notepad'             => "\xef\xbb\xbf" . $pretty =~ s/\n/\r\n/gr =~ s/   /\t/gr,
    'as ASCII'               => JSON::PP->new->ascii->encode($batch),
    'with escaped slashes'   => $clean =~ s{/}{\\/}gr,
);

my $expected = batch $clean;
matches $expected, [ { id => $text, status => 200 }, { status => 200 } ];
utf8::encode $text;
is backend->requests->[0]{body}, $text;
is_deeply batch($saved{$_}), $expected, $_ for sort keys %saved;
is_deeply fetch_json('POST /batch', body => $clean, headers => ['Content-Type: application/x-www-form-urlencoded'])->{responses},
    $expected, 'sent by a plain curl -d';



=== anything malformed is a 400 that names the item and the cause, and nothing is sent
--- config
    location /batch { fanout_batch http://$TEST_NGINX_BACKEND; fanout_max_tasks 4; }
--- scenario
my $good = item(good => '/');
my $with = sub (%members) { [ $good, item(odd => '/', %members) ] };
for (
    [ '',                                                             qr/JSON/ ],
    [ '[]',                                                           qr/requests/ ],
    [ '{}',                                                           qr/requests/ ],
    [ '{"requests":{}}',                                              qr/requests/ ],
    [ qq({"requests":[\n{"id":"1",}]}),                               qr/line 2/ ],
    [ '{"requests":[]} more',                                         qr/JSON/ ],
    [ qq({"requests":[{"id":"\xff","method":"GET","url":"/"}]}),      qr/JSON|UTF-8/ ],
    [ [ $good, 7 ],                                                   qr/\[1\].*object/ ],
    [ $with->(id => undef),                                           qr/\[1\].*"id"/ ],
    [ $with->(id => 'good'),                                          qr/good.*duplicate/ ],
    [ $with->(method => undef),                                       qr/odd.*method/ ],
    [ $with->(method => "GET /x HTTP/1.1\r\n"),                       qr/odd.*method/ ],
    [ $with->(url => undef),                                          qr/odd.*url/ ],
    [ $with->(url => ['/']),                                          qr/odd.*url/ ],
    [ $with->(headers => ['A: b']),                                   qr/odd.*headers/ ],
    [ $with->(headers => { 'X-A' => "1\r\nX-B: 2" }),                 qr/odd.*X-A/ ],
    [ $with->(headers => { 'X A' => '1' }),                           qr/odd.*X A/ ],
    [ $with->(method => 'PUT', headers => { 'content-type' => 'image/png' }, body => '!'), qr/odd.*base64/ ],
    [ [ map { item($_, '/', atomicityGroup => 'g') } qw(one odd) ],   qr/odd.*atomicityGroup/ ],
    [ $with->(atomicityGroup => 'good'),                              qr/odd.*atomicityGroup/ ],
    [ $with->(url => '$good/Orders'),                                 qr/odd.*good.*dependsOn/ ],
    [ $with->(dependsOn => ['GOOD']),                                 qr/odd.*GOOD/ ],
    [ $with->(dependsOn => ['odd']),                                  qr/odd.*cycle/ ],
    [ [ $good, item(a => '/', dependsOn => ['b']), item(b => '/', dependsOn => ['a']) ], qr/"[ab]".*cycle/ ],
    [ [ map { item($_, '/') } 1 .. 5 ],                               qr/fanout_max_tasks/ ],
) {
    my ($batch, $message) = @$_;
    my $response = post_batch($batch)->response;
    matches [ $response->{status}, decode_json $response->{body} ], [ 400, { error => { code => qr/\w/, message => $message } } ], $message;
}
is backend->stats->{requests}, 0;



=== oversized and deeply nested input is refused
--- config
    location /batch { fanout_batch http://$TEST_NGINX_BACKEND; }
    location /small { fanout_batch http://$TEST_NGINX_BACKEND; fanout_max_buffered 64k; }
--- scenario
my $deep = '[' x 400_000 . ']' x 400_000;
is post_batch($_)->response->{status}, 400 for
    $deep, qq({"requests":$deep}), '{"requests":' . '[' x 900_000,
    qq({"requests":[{"id":"1","method":"POST","url":"/","body":$deep}]});

my $large = encode_json { requests => [ item(1, '/', method => 'POST', body => 'x' x 70_000) ] };
matches post_batch($large, to => '/small')->response, { status => 413, body => qr/fanout_max_buffered/ };
my $chunked = start('POST /small', headers => ['Transfer-Encoding: chunked']);
is $chunked->write(sprintf "%x\r\n%s\r\n0\r\n\r\n", length $large, $large)->response->{status}, 413;
is backend->stats->{requests}, 0;
is_deeply statuses(batch $large), [200], 'under the limit, from a temporary file';



=== a compressed batch runs, and one that cannot be decoded says why
--- config
    location /batch { fanout_batch http://$TEST_NGINX_BACKEND; }
--- scenario
my $text = encode_json { requests => [ item(1, '/', method => 'POST', body => [ 1 .. 20_000 ]) ] };
my $post = sub ($coding, $body) { post_batch($body, headers => ["Content-Encoding: $coding"])->response };
my $gzip = Compress::Zlib::memGzip($text);

is $post->(@$_)->{status}, 200, $_->[0] for [ gzip => $gzip ], [ 'X-GZIP' => $gzip ], [ identity => $text ],
    [ deflate => Compress::Zlib::compress($text) ],
    [ 'identity, gzip' => join '', map { Compress::Zlib::memGzip($_) } unpack '(a1000)*', $text ];
matches $post->(gzip => $_), { status => 400, body => qr/does not match its Content-Encoding/ }
    for $text, substr($gzip, 0, -1), $gzip . 'more';
matches $post->($_ => $gzip), { status => 415, body => qr/\Q$_/, headers => { 'accept-encoding' => 'gzip, deflate' } }
    for 'br', 'gzip, gzip';
matches backend->requests, [ ({ body => encode_json([ 1 .. 20_000 ]), headers => { 'content-encoding' => undef } }) x 5 ];



=== the size limits hold for what a body decodes to
--- config
    location /client   { fanout_batch http://$TEST_NGINX_BACKEND; client_max_body_size 100k; }
    location /buffered { fanout_batch http://$TEST_NGINX_BACKEND; client_max_body_size 0; fanout_max_buffered 100k; }
    location /set {
        client_max_body_size 100k;
        fanout_set $id $request_body /requests/0/id;
        fanout_task t http://$TEST_NGINX_BACKEND/$id;
    }
--- scenario
my $text = encode_json { requests => [ item(seven => '/seven') ] };
my $post = sub ($to, $size) {
    my $body = Compress::Zlib::memGzip($text . ' ' x ($size - length $text));
    return post_batch($body, to => $to, headers => ['Content-Encoding: gzip'])->response;
};
for ([ '/client', 'client_max_body_size' ], [ '/buffered', 'fanout_max_buffered' ], [ '/set', 'client_max_body_size' ]) {
    my ($to, $directive) = @$_;
    is $post->($to, 102_400)->{status}, 200;
    matches $post->($to, $_), { status => 413, body => qr/$directive \(102400\)/ } for 102_401, 50_000_000;
}
matches backend->requests, [ ({ path => '/seven' }) x 3 ];



=== 10,000 items, flat and as one chain
--- config
    location /batch { fanout_batch http://127.0.0.1:$TEST_NGINX_SERVER_PORT/item; fanout_max_tasks 10000; fanout_timeout 10m; }
    location /item/ { return 204; }
    location = /item/bad { return 404; }
--- scenario
# Text and patterns, because JSON::PP would take longer than nginx.
my $run = sub ($members) {
    my $items = join ',', map { qq({"id":"$_","method":"GET",) . $members->() . '}' } 1 .. 10_000;
    return join ' ', post_batch(qq({"requests":[$items]}))->response->{body} =~ /"id":\s*"(\d+)",\s*"status":\s*(\d+)/g;
};
my $chain = sub ($first) { sub { $_ == 10_000 ? qq("url":"$first") : sprintf '"url":"x","dependsOn":["%d"]', $_ + 1 } };

my $all_done = join ' ', map {"$_ 204"} 1 .. 10_000;
ok $run->(sub {'"url":"x"'}) eq $all_done, 'flat';
ok $run->($chain->('x')) eq $all_done, 'a chain';
ok $run->($chain->('bad')) eq join(' ', (map {"$_ 424"} 1 .. 9_999), '10000 404'), 'a chain whose first item fails';
cmp_ok nginx->memory('VmHWM'), '<', 64 * 1024 if !nginx->sanitized;
