<mediawiki xmlns="http://www.mediawiki.org/xml/export-0.11/">
<siteinfo><dbname>enwiki</dbname><base>https://en.wikipedia.org/wiki/X</base><namespaces><namespace key="1">Talk</namespace></namespaces></siteinfo>
<page><title>Lisbon</title><ns>0</ns><id>1</id><revision><text>'''Lisbon''' is the capital of [[Portugal]], at the mouth of the [[Tagus]].</text></revision></page>
<page><title>Portugal</title><ns>0</ns><id>2</id><revision><text>'''Portugal''' is a country in the south-west of Europe. Its government sits in [[Lisbon]].</text></revision></page>
<page><title>Tagus</title><ns>0</ns><id>3</id><revision><text>The '''Tagus''' is a river that crosses Spain and [[Portugal]], and reaches the sea at [[Lisbon]].</text></revision></page>
</mediawiki>
