# No format rounds a number, respells it, or reorders keys.

use lib 't/lib';
use Test::Fanout;
use Test::Fanout::Formats;

run_blocks;

__DATA__

=== digits and shapes stay as they were
--- config
    location /source {
        default_type application/json;
        return 200 '{"z":9007199254740993,"y":123456789012345678901,"x":1.10,"w":[],"v":{},"u":[-0,1E+400,0.1e-7]}';
    }

    location /json   { fanout_task t http://127.0.0.1:$TEST_NGINX_SERVER_PORT/source; }
    location /ndjson { fanout_task t http://127.0.0.1:$TEST_NGINX_SERVER_PORT/source; fanout_format ndjson; }
    location /bodies { fanout_task t http://127.0.0.1:$TEST_NGINX_SERVER_PORT/source; fanout_format bodies; }
    location /merge  { fanout_task t http://127.0.0.1:$TEST_NGINX_SERVER_PORT/source; fanout_format merge; }
    location /raw    { fanout_task t http://127.0.0.1:$TEST_NGINX_SERVER_PORT/source; fanout_format raw; }
    location /batch  { fanout_batch  http://127.0.0.1:$TEST_NGINX_SERVER_PORT; }
    location /twice  { fanout_map a,b http://127.0.0.1:$TEST_NGINX_SERVER_PORT/source; fanout_format merge; }
    location /send   { fanout_batch  http://$TEST_NGINX_BACKEND; }
--- scenario
my $source = fetch('/source')->{body};
like fetch("/$_")->{body}, qr/\Q$source/, $_ for qw(json ndjson bodies merge raw);
like post_batch([ item(1, '/source') ])->response->{body}, qr/\Q$source/, "a batch's response";
is fetch('/twice')->{body} =~ s/\s//gr, $source =~ s/\[(-0.*)\]/[$1,$1]/r, 'merged with itself';

batch(qq({"requests":[{"id":"1","method":"POST","url":"/","body":$source}]}), to => '/send');
is backend->requests->[0]{body}, $source, "a batch's request";
